--- The archive's style sheet.
return [[
:root {
  color-scheme: light dark;
  --paper: #fbfaf7; --card: #fff; --ink: #1d2629; --faint: #5c6b70; --rule: #e2e0d8;
  --link: #0b6477; --shade: #f5f4ef; --guide: #b9c0c0; --mark: #fbeaa8;
  --added: #dcf5e1; --added-ink: #12501f; --removed: #fde3e1; --removed-ink: #86181d;
}
@media (prefers-color-scheme: dark) {
  :root {
    --paper: #14191b; --card: #1b2225; --ink: #e1e6e7; --faint: #97a6ab; --rule: #2d383c;
    --link: #6cc5d6; --shade: #151b1e; --guide: #4a585d; --mark: #5c4d12;
    --added: #15331f; --added-ink: #a5e8b5; --removed: #3f1d1e; --removed-ink: #ffb9b4;
  }
}
body {
  max-width: 52rem; margin: 0 auto; padding: 0 1.25rem 3rem; overflow-wrap: anywhere;
  font: 1rem/1.5 system-ui, sans-serif; background: var(--paper); color: var(--ink);
}
a { color: var(--link); text-decoration: none; }
a:hover, pre a, p a { text-decoration: underline; }
small, dt, .lead, blockquote, nav span { color: var(--faint); }
small, dl { font-size: .85rem; }
header, .rows li, .outline li > div {
  display: flex; justify-content: space-between; align-items: baseline; gap: 0 1.5rem;
}
header { flex-wrap: wrap; }
li > small, .outline div > small { flex: none; font-variant-numeric: tabular-nums; }
body > header { row-gap: .6rem; padding: 1rem 0; border-bottom: 2px solid var(--link); }
nav { display: flex; flex-wrap: wrap; gap: 0 .7rem; }
main nav { margin: 1rem 0; gap: .3rem 1.25rem; font-size: .9rem; }
.home { font-weight: 700; color: var(--ink); }
h1 { margin: 1.75rem 0 .25rem; font-size: 1.6rem; line-height: 1.25; }
h2 { margin: .5rem 0 0; font-size: 1rem; }
.lead { margin: 0; }
.rows { margin: 1rem 0; padding: 0; list-style: none; }
.rows li { padding: .6rem 0; border-top: 1px solid var(--rule); }
.rows a { font-weight: 600; }
.rows div small { display: block; }
.pages [rel=next] { margin-left: auto; }
main .year { display: grid; grid-template-columns: repeat(13, 1fr); gap: 0; margin: .5rem 0; }
.year > * { padding: .4rem 0; }
.year a { font-weight: 600; text-decoration: underline; }
.outline { margin: 1rem 0; overflow-x: auto; font-size: .9rem; }
.outline ol { margin: 0; padding: 0; list-style: none; }
.outline ol ol { margin-left: .2rem; padding-left: .6rem; border-left: 1px solid var(--guide); }
.outline ol ol ol ol ol ol ol ol ol ol ol ol ol ol { margin-left: 0; padding-left: .2rem; }
.outline li > div { min-width: 11rem; padding: .1rem 0; }
article {
  margin: 1rem 0; padding: .8rem 1.1rem; overflow: hidden;
  background: var(--card); border: 1px solid var(--rule); border-radius: 6px;
}
article:target { border-color: var(--link); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; margin: .5rem 0; }
dd { margin: 0; }
pre { margin: .7rem 0; font: .875rem/1.5 ui-monospace, monospace; white-space: pre-wrap; }
.part { margin: .7rem 0 0; padding-top: .5rem; border-top: 1px solid var(--rule); }
blockquote { margin: 0; padding-left: .7rem; border-left: 3px solid var(--guide); }
.diff, .command {
  overflow-x: auto; white-space: pre; overflow-wrap: normal; border-radius: 4px;
  background: var(--shade); font-size: .8rem;
}
.command { padding: .5rem .7rem; }
.diff code { display: block; min-width: max-content; font: inherit; }
.diff span { display: block; padding: 0 .5rem; }
.added { background: var(--added); color: var(--added-ink); }
.removed { background: var(--removed); color: var(--removed-ink); }
.hunk { color: var(--link); }
.file { font-weight: 700; }
footer { display: flex; flex-wrap: wrap; gap: 0 1.25rem; margin-top: .7rem; font-size: .85rem; }
section p { margin: .5rem 0; font-size: .9rem; }
form { display: flex; flex: 0 1 18rem; gap: .4rem; }
input, button {
  padding: .25rem .6rem; border: 1px solid var(--guide); border-radius: 4px;
  font: inherit; background: var(--card); color: inherit;
}
input { flex: 1; width: 0; }
button { flex: none; cursor: pointer; }
mark { background: var(--mark); color: var(--ink); }
.excerpt { margin: .2rem 0 0; font-size: .85rem; }
@media (max-width: 36rem) {
  body { padding: 0 .75rem 2rem; }
  h1 { margin-top: 1.1rem; font-size: 1.25rem; }
  article { padding: .7rem; }
  pre { font-size: .8rem; }
  form { flex: 1 0 100%; }
  .rows li { gap: 0 .75rem; }
  .outline ol ol { margin-left: 0; padding-left: .45rem; }
  .outline div > small { display: none; }
  main .year { grid-template-columns: repeat(7, 1fr); }
  .year b { grid-row: span 2; }
}
]]
