--- The logbook's one page. `<%= %>` escapes what it writes.
return require("tidewheel.http").template [[
<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>Logbook</title>
<style>
  body { font: 17px/1.5 system-ui, sans-serif; max-width: 36em; margin: 2em auto; padding: 0 1em }
  input, button { font: inherit; margin: .2em 0 }
  label, img, time { display: block; max-width: 100% }
  form, article { margin: 1em 0 }
  article { border-top: 1px solid #ccd; padding-top: 1em }
  time { color: #556; font-size: .85em }
</style>
<h1>Logbook</h1>
<% if tide then %><p>The tide stands at <%= tide.metres %> m.</p><% end %>
<% if problem then %>
  <p role="alert"><%= problem.message %></p>
  <p><a href="/">Back to the logbook</a></p>
<% elseif user then %>
  <form method="post" action="/logout"><%= user %> <button>Log out</button></form>
  <form method="post" action="/entries" enctype="multipart/form-data">
    <label>Note <input name="note" size="40" maxlength="500" required></label>
    <label>Photo <input name="photo" type="file" accept="image/png,image/jpeg"></label>
    <button>Add</button>
  </form>
  <% for _, entry in ipairs(entries) do %>
    <article>
      <time><%= os.date("!%Y-%m-%d %H:%M UTC", entry.written) %></time>
      <%= entry.note %>
      <% if entry.photo_type then %><img src="/photos/<%= entry.id %>" alt="Its photo"><% end %>
    </article>
  <% end %>
<% else %>
  <form method="post" action="/login">
    <label>Email <input name="email" type="email" required></label>
    <label>Password <input name="password" type="password" minlength="8" required></label>
    <button>Log in</button> <button formaction="/signup">Sign up</button>
  </form>
<% end %>
]]
