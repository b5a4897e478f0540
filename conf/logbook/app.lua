--- A sailor's logbook: accounts, entries with photos, and the tide from the harbour's gauge.
require "logbook.mail"
local crypto = require "tidewheel.crypto"
local db = require "logbook.db"
local http = require "tidewheel.http"
local page = require "logbook.page"
local passwords = require "tidewheel.passwords"
local schema = require "tidewheel.schema"

local GAUGE_SECRET = crypto.secret_file "logbook-gauge.secret"
local PICTURES = { ["\x89PN"] = "image/png", ["\xFF\xD8\xFF"] = "image/jpeg" } -- by first bytes

local function address(text) return text:lower():match "^[%w.+_'-]+@[%w.-]+$", "is not an address" end
local function body(fields) return http.validate(schema.record { fields = fields }) end

local with_account = body {
  email = schema.string { required = true, max = 254, check = address },
  password = schema.string { required = true, min = 8, max = 100 },
}
local with_entry = body {
  note = schema.string { required = true, min = 1, max = 500 },
  photo = schema.upload(),
}
local with_tide = body {
  measured = schema.integer { required = true },
  metres = schema.number { required = true },
}
local guarded = http.rate_limit "10/m" -- against guessing passwords

local function logged_in(inner)
  return function(req)
    req.user = req.session.user or http.fail(401, "Log in first")
    return inner(req)
  end
end

local function signed(inner)
  return function(req)
    local expected = "sha256=" .. crypto.hex(crypto.hmac("sha256", GAUGE_SECRET, req:body()))
    if not crypto.equal(req:header "x-signature", expected) then http.fail(403, "Bad signature") end
    return inner(req)
  end
end

local function entries_of(user)
  local sql = [[SELECT id, written, note, photo_type FROM entries
    WHERE author = $1 ORDER BY written DESC LIMIT 100]]
  return assert(db:query(sql, user))
end

local function add_entry(user, entry)
  local id, photo = crypto.token(), entry.photo and entry.photo.file:read "a"
  local kind = photo and (PICTURES[photo:sub(1, 3)] or http.fail(422, "Send a PNG or a JPEG"))
  local sql = "INSERT INTO entries VALUES ($1, $2, $3, $4, $5, $6)"
  assert(db:query(sql, id, user, os.time(), entry.note, photo, kind))
  return id
end

local app = http.router()

app:use(http.request_id())
app:use(http.errors(function(req, problem)
  if not req.path:find "^/api/" then
    return http.html(page { problem = problem }, problem.status)
  end
  return http.json({ error = problem.message, field = problem.field }, problem.status)
end))
app:use(http.same_origin())
app:use(http.sessions { secret = crypto.secret_file "logbook-session.secret" })

app:get("/", function(req)
  local user = req.session.user
  local tide = assert(db:query "SELECT * FROM tides ORDER BY measured DESC LIMIT 1")[1]
  return http.html(page { user = user, entries = user and entries_of(user), tide = tide })
end)

app:post("/signup", guarded, with_account, function(req)
  local email, hash = req.input.email, assert(passwords.hash(req.input.password))
  local sql = "INSERT INTO users VALUES ($1, $2, false) ON CONFLICT DO NOTHING"
  if assert(db:query(sql, email, hash)).affected == 0 then
    http.fail(409, "That address is taken")
  end
  req.session = { user = email }
  return http.redirect "/"
end)

app:post("/login", guarded, with_account, function(req)
  local user = assert(db:query("SELECT * FROM users WHERE email = $1", req.input.email))[1]
  local is_right = passwords.matches(req.input.password, user and user.hash)
  if not is_right then http.fail(403, "Wrong address or password") end
  req.session = { user = user.email }
  return http.redirect "/"
end)

app:post("/logout", function(req)
  req.session = nil
  return http.redirect "/"
end)

app:post("/entries", logged_in, http.max_body "5MiB", with_entry, function(req)
  add_entry(req.user, req.input)
  return http.redirect "/"
end)

app:get("/photos/:id", logged_in, function(req)
  local sql = "SELECT * FROM entries WHERE id = $1 AND author = $2 AND photo IS NOT NULL"
  local entry = assert(db:query(sql, req.params.id:match "^[%w_-]+$", req.user))[1]
    or http.fail(404)
  return 200, { ["content-type"] = entry.photo_type }, entry.photo
end)

app:get("/api/entries", logged_in, function(req) return http.json(entries_of(req.user)) end)

app:post(
  "/api/entries",
  logged_in,
  with_entry,
  function(req) return http.json({ id = add_entry(req.user, req.input) }, 201) end
)

app:post("/api/tides", signed, with_tide, function(req)
  local sql = "INSERT INTO tides VALUES ($1, $2) ON CONFLICT DO NOTHING" -- a repeat changes nothing
  assert(db:query(sql, req.input.measured, req.input.metres))
  return 204
end)

return app
