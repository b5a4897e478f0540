--- Real protocols as frames, each with messages as its specification lays them out.
local frame = require "tidewheel.frame"

local bytes, choice, list, record = frame.bytes, frame.choice, frame.list, frame.record
local sequence, u8, u16, u32, when = frame.sequence, frame.u8, frame.u16, frame.u32, frame.when

local protocols = {}

local Count = sequence { frame.decimal, "\r\n" }
local Line = frame.upto "\r\n"
protocols.resp = {
  frame = frame.nested(4, function(Reply)
    local cases = {
      ["+"] = Line,
      ["-"] = Line,
      [":"] = Count,
      ["$"] = frame.nullable(sequence { bytes(Count), "\r\n" }, "-1\r\n"),
      ["*"] = frame.nullable(list(Count, Reply), "-1\r\n"),
    }
    return record { { "type", bytes(1) }, { "value", choice("type", cases) } }
  end),
  ["+OK\r\n"] = { type = "+", value = "OK" },
  ["$-1\r\n"] = { type = "$", value = false },
  ["*2\r\n:-7\r\n*1\r\n$4\r\na\r\nb\r\n"] = {
    type = "*",
    value = {
      { type = ":", value = -7 },
      { type = "*", value = { { type = "$", value = "a\r\nb" } } },
    },
  },
}

local Text, flag = bytes(u16), frame.flag
local Connect = record {
  "\0\4MQTT\4",
  frame.bits {
    { "has_user", flag },
    { "has_password", flag },
    { "will_retain", flag },
    { "will_qos", 2 },
    { "has_will", flag },
    { "clean", flag },
    1,
  },
  { "keep_alive", u16 },
  { "client", Text },
  { "will", when("has_will", record { { "topic", Text }, { "payload", Text } }) },
  { "user", when("has_user", Text) },
  { "password", when("has_password", Text) },
}
protocols.mqtt = {
  frame = record {
    frame.bits { { "type", 4 }, { "dup", flag }, { "qos", 2 }, { "retain", flag } },
    frame.sized(
      frame.integer(4, { varint = true }),
      choice("type", {
        [1] = Connect,
        [3] = record { { "topic", Text }, { "id", when("qos", u16) }, { "payload", frame.rest } },
        [8] = record { { "id", u16 }, { "filters", list(frame.rest, sequence { Text, u8 }) } },
        [12] = frame.nothing,
      })
    ),
  },
  ["\xC0\0"] = { type = 12, dup = false, qos = 0, retain = false },
  ["\x33\xCF\1\0\3a/b\0\10" .. ("x"):rep(200)] = {
    type = 3,
    dup = false,
    qos = 1,
    retain = true,
    topic = "a/b",
    id = 10,
    payload = ("x"):rep(200),
  },
  ["\x82\10\0\1\0\1#\1\0\1+\0"] = {
    type = 8,
    dup = false,
    qos = 1,
    retain = false,
    id = 1,
    filters = { { "#", 1 }, { "+", 0 } },
  },
}

local Key, Number =
  sequence { " ", frame.span("[^ \r\n]", { max = 250 }) }, sequence { " ", frame.decimal }
protocols.memcached_text = {
  frame = record {
    { "command", frame.span "%l" },
    choice("command", {
      get = record { { "keys", list(Line, Key) } },
      set = record {
        { "key", Key },
        { "flags", Number },
        { "expiry", Number },
        { "length", Number },
        { "more", Line },
        { "data", bytes "length" },
        "\r\n",
      },
    }),
  },
  ["get a bc\r\n"] = { command = "get", keys = { "a", "bc" } },
  ["set k 5 0 4 noreply\r\n\r\n\r\n\r\n"] = {
    command = "set",
    key = "k",
    flags = 5,
    expiry = 0,
    length = 4,
    more = " noreply",
    data = "\r\n\r\n",
  },
}

protocols.memcached_binary = {
  frame = record {
    "\x80",
    { "opcode", u8 },
    { "key_length", u16 },
    { "extras_length", u8 },
    "\0\0\0",
    { "length", u32 },
    { "opaque", u32 },
    { "cas", frame.u64 },
    frame.sized(
      "length",
      record {
        { "extras", bytes "extras_length" },
        { "key", bytes "key_length" },
        { "value", frame.rest },
      }
    ),
  },
  [(">BBI2BI3I4I4I8"):pack(0x80, 2, 5, 2, 0, 12, 9, 0) .. "exHelloWorld"] = {
    opcode = 2,
    key_length = 5,
    extras_length = 2,
    length = 12,
    opaque = 9,
    cas = 0,
    extras = "ex",
    key = "Hello",
    value = "World",
  },
}

-- RFC 1035 section 4.1.4: a name ends with an empty label, or with a pointer to another name.
local Name = frame.nested(20, function(Rest)
  local label = record { { "label", bytes "low" }, { "rest", Rest } }
  return record {
    frame.bits { { "high", 2 }, { "low", 6 } },
    choice("high", { [0] = when("low", label), [3] = record { { "offset", u8 } } }),
  }
end)
protocols.dns = {
  frame = record {
    { "id", u16 },
    frame.bits { { "is_reply", flag }, { "opcode", 4 }, 2, { "recurse", flag }, 4, { "rcode", 4 } },
    { "question_count", u16 },
    { "answer_count", u16 },
    "\0\0\0\0",
    {
      "questions",
      list("question_count", sequence { list(frame.upto "\0", bytes(u8)), u16, "\0\1" }),
    },
    { "answers", list("answer_count", sequence { Name, u16, "\0\1", u32, bytes(u16) }) },
  },
  ["\0\7\x81\0\0\1\0\1\0\0\0\0\7example\3org\0\0\1\0\1\1w\xC0\12\0\1\0\1\0\0\0\60\0\4\127\0\0\1"] = {
    id = 7,
    is_reply = true,
    opcode = 0,
    recurse = true,
    rcode = 0,
    question_count = 1,
    answer_count = 1,
    questions = { { { "example", "org" }, 1 } },
    answers = {
      {
        { high = 0, low = 1, label = "w", rest = { high = 3, low = 0, offset = 12 } },
        1,
        60,
        "\127\0\0\1",
      },
    },
  },
}

local String = frame.upto "\0"
local BODIES = {
  Q = String,
  D = list(frame.i16, frame.nullable(bytes(frame.i32), "\xFF\xFF\xFF\xFF")),
  E = list(String, sequence { bytes(1), String }),
}
protocols.postgres = {
  frame = record {
    { "type", bytes(1) },
    { "body", frame.sized(frame.i32, choice("type", BODIES, frame.rest), { plus = 4 }) },
  },
  ["Q\0\0\0\13SELECT 1\0"] = { type = "Q", body = "SELECT 1" },
  ["D\0\0\0\15\0\2\xFF\xFF\xFF\xFF\0\0\0\0017"] = { type = "D", body = { false, "7" } },
  ["E\0\0\0\12SERROR\0\0"] = { type = "E", body = { { "S", "ERROR" } } },
  ["Z\0\0\0\5I"] = { type = "Z", body = "I" },
}

protocols.netstring = {
  frame = sequence { bytes(sequence { frame.decimal, ":" }), "," },
  ["12:hello world!,"] = "hello world!",
  ["0:,"] = "",
}

return protocols
