// Showing the view that the address names, and starting the feeds.
function showAddress() {
  const sessions = showsSessions();
  byId("overview").hidden = sessions;
  byId("browser").hidden = !sessions;
  byId("browser").className = parameter("session") && "open";
  Object.assign(byId("to-overview"), { href: freshAddress({}), ariaCurrent: sessions ? null : "page" });
  Object.assign(byId("to-sessions"), { href: toSessions({}), ariaCurrent: sessions ? "page" : null });
  for (const name of ["q", "filter", "sort"])
    if (byId(name).value !== parameter(name)) byId(name).value = parameter(name);
  byId("period").value = period();
  showChips();
  redraw();
}

addEventListener("hashchange", () => {
  if (showsSessions() || byId("overview").hidden) scrollTo(0, 0);
  showAddress();
});
addEventListener("resize", redraw);
document.addEventListener("visibilitychange", updateFeeds);
setInterval(updateFeeds, 500);
showAddress();
