"""What goes over the wire, shared by the service and the client."""
