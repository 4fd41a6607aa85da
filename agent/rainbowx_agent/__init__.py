"""The torch code that the roles share: inputs, torsos, heads, losses, the network and the acting policy."""
