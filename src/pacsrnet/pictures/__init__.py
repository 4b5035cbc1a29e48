"""Pictures in and out, with their metadata and colours; what a mask marks; views and regions."""
