// Serves oidc-provider over TLS on loopback, and prints what it issues and refuses.
// Usage: provider.cjs PORT CERT_FILE KEY_FILE ACCOUNTS_FOLDER REDIRECT_URL [CLIENT_SECRET]
const crypto = require("node:crypto");
const fs = require("node:fs");
const https = require("node:https");
const path = require("node:path");
const { Provider } = require("oidc-provider");

const [port, certFile, keyFile, accounts, redirectURL, secret] = process.argv.slice(2);

// An account is a file of claims, which is read for each request. A disabled account has none.
function findAccount(_, id) {
  const file = path.join(accounts, id);
  if (!fs.existsSync(file)) return undefined;
  const claims = JSON.parse(fs.readFileSync(file));
  return { accountId: id, claims: () => claims };
}

const { privateKey } = crypto.generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(`https://127.0.0.1:${port}`, {
  clients: [{
    client_id: "postern",
    client_secret: secret,
    token_endpoint_auth_method: secret ? "client_secret_basic" : "none",
    grant_types: ["authorization_code", "refresh_token"],
    redirect_uris: [redirectURL],
  }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  cookies: { keys: [crypto.randomUUID()] },
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  findAccount,
});

provider.on("grant.success", (ctx) => {
  for (const kind of ["access_token", "refresh_token", "id_token"]) {
    if (ctx.body[kind]) console.log("issued", kind, ctx.body[kind]);
  }
});
provider.on("grant.error", (_, error) => console.log("refused", error.message, error.error_detail));

https
  .createServer({ cert: fs.readFileSync(certFile), key: fs.readFileSync(keyFile) }, provider.callback())
  .listen(Number(port), "127.0.0.1", () => console.log("listening"));
