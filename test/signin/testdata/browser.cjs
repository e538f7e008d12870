// Drives headless Chromium. It reads one step a line as JSON, and prints the result of each as one line.
// Usage: browser.cjs CHROMIUM PROFILE_FOLDER
const puppeteer = require("puppeteer-core");
const readline = require("node:readline");

const [executablePath, userDataDir] = process.argv.slice(2);
const tabs = new Map();

async function tabOf(browser, name) {
  if (!tabs.has(name)) {
    // A window of its own keeps the page visible, and so running at full speed.
    const tab = { page: await (await browser.createBrowserContext()).newPage(), errors: [] };
    tab.page.setDefaultTimeout(0); // the test bounds each wait
    tab.page.on("pageerror", (error) => tab.errors.push(error.message));
    tab.page.on("console", (message) => /Content Security Policy/.test(message.text()) && tab.errors.push(message.text()));
    tabs.set(name, tab);
  }
  return tabs.get(name);
}

const steps = {
  open: async ({ page }, url) => void (await page.goto(url)),
  click: ({ page }, selector) => page.click(selector),
  follow: async ({ page }, selector) => void (await Promise.all([page.waitForNavigation(), page.click(selector)])),
  focus: ({ page }, selector) => page.focus(selector),
  type: ({ page }, text) => page.keyboard.type(text),
  press: ({ page }, key) => page.keyboard.press(key),
  evaluate: ({ page }, expression) => page.evaluate(expression),
  clipboard: async ({ page }) => {
    await page.browserContext().overridePermissions(new URL(page.url()).origin, ["clipboard-read", "clipboard-sanitized-write"]);
  },
  resize: ({ page }, width) => page.setViewport({ width: Number(width), height: 900 }),
  theme: ({ page }, value) => page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]),
  scripts: ({ page }, state) => page.setJavaScriptEnabled(state === "on"),
  screenshot: async ({ page }, path) => void (await page.screenshot({ path, fullPage: true })),
  errors: ({ errors }) => errors.join("\n"),
};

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
    for await (const line of readline.createInterface({ input: process.stdin })) {
      const { number, tab, step, argument } = JSON.parse(line);
      try {
        console.log(JSON.stringify({ number, result: String((await steps[step](await tabOf(browser, tab), argument)) ?? "") }));
      } catch (error) {
        console.log(JSON.stringify({ number, error: error.message }));
      }
    }
  } finally {
    await browser.close();
  }
}

main();
