"""Tasks, decoders and the shaping of the light."""
