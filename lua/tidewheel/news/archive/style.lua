--- The archive's style sheet.
return [[
:root {
  color-scheme: light dark;
  --paper: #fbfaf7; --card: #fff; --ink: #1d2629; --faint: #5c6b70; --rule: #e2e0d8;
  --link: #0b6477;
}
@media (prefers-color-scheme: dark) {
  :root {
    --paper: #14191b; --card: #1b2225; --ink: #e1e6e7; --faint: #97a6ab; --rule: #2d383c;
    --link: #6cc5d6;
  }
}
body {
  max-width: 52rem; margin: 0 auto; padding: 0 1.25rem 3rem; overflow-wrap: anywhere;
  font: 1rem/1.5 system-ui, sans-serif; background: var(--paper); color: var(--ink);
}
a { color: var(--link); text-decoration: none; }
a:hover, pre a, p a { text-decoration: underline; }
small, dt, .lead, .quote, nav span { color: var(--faint); }
small, dl { font-size: .85rem; }
header, .rows li, .outline li {
  display: flex; justify-content: space-between; align-items: baseline; gap: 0 1.5rem;
}
header { flex-wrap: wrap; }
li > small { flex: none; font-variant-numeric: tabular-nums; }
body > header { padding: 1rem 0; border-bottom: 2px solid var(--link); }
nav { display: flex; flex-wrap: wrap; gap: 0 .7rem; }
main nav { margin: 1rem 0; gap: 0 1.25rem; font-size: .9rem; }
.home { font-weight: 700; color: var(--ink); }
h1 { margin: 1.75rem 0 .25rem; font-size: 1.6rem; line-height: 1.25; }
h2 { margin: .5rem 0 0; font-size: 1rem; }
.lead { margin: 0; }
.rows, .outline { margin: 1rem 0; padding: 0; list-style: none; }
.rows li { padding: .6rem 0; border-top: 1px solid var(--rule); }
.rows a { font-weight: 600; }
.rows div small { display: block; }
.outline { padding-left: 1rem; border-left: 2px solid var(--rule); font-size: .9rem; }
article {
  margin: 1rem 0; padding: .8rem 1.1rem; overflow: hidden;
  background: var(--card); border: 1px solid var(--rule); border-radius: 6px;
}
article:target { border-color: var(--link); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; margin: .5rem 0; }
dd { margin: 0; }
pre { margin: .7rem 0 .2rem; font: .875rem/1.5 ui-monospace, monospace; white-space: pre-wrap; }
.part { margin: .7rem 0 0; padding-top: .5rem; border-top: 1px solid var(--rule); }
]]
