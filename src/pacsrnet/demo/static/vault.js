// Photos, kept in the browser for a reload. Each is encrypted, and its key goes with its tab.

const MOST = 6;
const CIPHER = { name: "AES-GCM", length: 256, iv: new Uint8Array(12) }; // No key encrypts twice.
const shelf = () => caches.open("pacsrnet");

// Gives the ticket that gets the file back.
export async function deposit(file) {
  const [cache, place] = [await shelf(), crypto.randomUUID()];
  const key = await crypto.subtle.generateKey(CIPHER, true, ["encrypt"]);
  await cache.put(place, new Response(await crypto.subtle.encrypt(CIPHER, key, await file.arrayBuffer())));
  for (const old of (await cache.keys()).slice(0, -MOST)) await cache.delete(old);
  return { place, name: file.name, key: [...new Uint8Array(await crypto.subtle.exportKey("raw", key))] };
}

export async function retrieve(ticket) {
  const key = await crypto.subtle.importKey("raw", new Uint8Array(ticket.key), CIPHER, false, ["decrypt"]);
  const stored = await (await shelf()).match(ticket.place);
  return new File([await crypto.subtle.decrypt(CIPHER, key, await stored.arrayBuffer())], ticket.name);
}

export async function discard(ticket) {
  await (await shelf()).delete(ticket.place);
}
