--- The options of the ready-made apps. They stand apart, so that a listener can check them
--- without loading apps that it does not use.
local schema = require "tidewheel.schema"

local rules = {}

local function plain_name(name)
  return name:match "^[^./\0][^/\0]*$", "must be a file's name, without a folder"
end

rules.STATIC = schema.record {
  fields = {
    index = schema.either {
      "The file that stands for a folder",
      of = { schema.string { check = plain_name }, schema.choice { of = { false } } },
      default = "index.html",
    },
    precompressed = schema.boolean { "Use `.br`, `.zst` and `.gz` copies", default = true },
    symlinks = schema.boolean { "Follow relative links that stay in the root", default = true },
    cache_control = schema.string "The `cache-control` of every file",
    types = schema.map { "Media types, by lower-case extension", of = schema.string() },
  },
}

rules.ARCHIVE = schema.record {
  fields = {
    title = schema.string { "The name on every page", default = "Archive" },
    about = schema.string "A paragraph for the front page",
    links = schema.list {
      "For the top of every page, each `{ text = ..., href = ... }`",
      of = schema.record {
        fields = {
          text = schema.string { required = true },
          href = schema.string { required = true },
        },
      },
    },
    groups = schema.string { "A wildmat: only these are shown", shown = "All" },
  },
}

return rules
