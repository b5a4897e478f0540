--- JSON (RFC 8259). Integers, floats, nulls and empty arrays survive a round trip.
return require "tidewheel.core.json" --[[@as tw.Json]]
