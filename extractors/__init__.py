"""Video in, arrays out: decoding, clip sampling, the audio front end and the networks."""
