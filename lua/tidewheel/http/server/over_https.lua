--- A fiber-local that is true while an app answers a client that uses HTTPS.
return require("tidewheel").fiber_local { inherit = true }
