from darkparse.sources.listing import RawFrame as RawFrame
