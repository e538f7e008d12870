// Signs in with headless Chromium as a person would, and prints the text of the last page.
// Usage: browser.cjs CHROMIUM PROFILE_FOLDER PORTAL_URL ACCOUNT
const puppeteer = require("puppeteer-core");

const [executablePath, userDataDir, portal, account] = process.argv.slice(2);

async function main() {
  const browser = await puppeteer.launch({
    executablePath,
    userDataDir,
    pipe: true, // Chromium then exits with this process
    timeout: 0,
    acceptInsecureCerts: true, // the provider's is self-signed
    args: [
      "--no-sandbox", // the sandbox refuses to run as root, as in CI
      "--no-proxy-server",
      // Nothing may leave the machine. The provider's form asks for a web font.
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    ],
  });
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(0); // the test bounds the wait
    const click = (selector) => Promise.all([page.waitForNavigation(), page.click(selector)]);
    await page.goto(portal);
    await click("a[href^='/sign-in']");
    await page.type("input[name=login]", account);
    await page.type("input[name=password]", "any");
    await click("button[type=submit]");
    await click("button[type=submit]"); // consent
    console.log(await page.evaluate(() => document.body.innerText));
  } finally {
    await browser.close();
  }
}

main();
