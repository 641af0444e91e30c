"""The tree pass: a context and the trie of its candidates in one forward pass."""
