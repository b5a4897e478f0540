--- A fiber-local that is true while an app answers a client that uses HTTPS.
return require("tidewheel.internal.sync.local").new { inherit = true }
