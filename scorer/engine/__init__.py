"""Token ids in, logprobs out. `interface` is all that the layers above may rely on."""
