// Calls to the local server. A failure is an Error whose message is for the user.

export async function call(path, method = "GET", body = undefined) {
  let response;
  try {
    response = await fetch(`api/${path}`, { method, body });
  } catch {
    throw new Error("The server does not answer. Start it again with: pacsrnet demo");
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
