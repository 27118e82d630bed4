# The console's tests drive a real browser.
debian chromium
