// Calls to the local server. A failure is an Error whose message is for the user.

export const abilities = await (await fetch("api/abilities")).json();
export const SILENT = `The server does not answer. Start it again with: ${abilities.start} --port ${location.port || 80}`;
export const server = new EventTarget(); // Sends "back" when it answers again.
let retry;

function awaitReturn() {
  clearTimeout(retry);
  retry = setTimeout(() => fetch("api/abilities").then(() => server.dispatchEvent(new Event("back")), awaitReturn), 1000);
}

export async function call(path, method = "GET", body = undefined) {
  let response;
  try {
    response = await fetch(`api/${path}`, { method, body });
  } catch {
    awaitReturn();
    throw new Error(SILENT);
  }
  if (response.ok) return response;
  const message = response.status < 500 ? await response.text() : "The server failed. Its terminal says why.";
  throw Object.assign(new Error(message), { refused: true, gone: response.status === 410 });
}

export async function upload(file) {
  const response = await (file ? call(`photos?name=${encodeURIComponent(file.name)}`, "POST", file) : call("example", "POST"));
  return response.json();
}

export async function decoded(url) {
  const image = Object.assign(new Image(), { src: url, alt: "" });
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error("The browser cannot show so large a picture."));
  });
  await image.decode().catch(() => {}); // Only spares a flicker, and browsers decline it for large pictures.
  return image;
}
