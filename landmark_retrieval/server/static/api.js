// Calls to the service. A photo is a stored one, {name}, or an upload, {name, file}.

/** A name that is not UTF-8 holds each odd byte as a lone surrogate, which encodeURIComponent refuses. */
function encode(value) {
  const byte = (letter) => `%${(letter.charCodeAt(0) - 0xdc00).toString(16)}`;
  return [...String(value)].map((letter) => (/[\udc80-\udcff]/u.test(letter) ? byte(letter) : encodeURIComponent(letter))).join("");
}

export function address(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return `${path}?${given.map(([key, value]) => `${key}=${encode(value)}`).join("&")}`;
}

async function call(path, parameters, options) {
  const response = await fetch(address(path, parameters), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The service does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  throw new Error(problem.detail);
}

function callAbout(photo, path, parameters, signal) {
  if (photo.file) return call(path, parameters, { method: "POST", body: photo.file, signal });
  return call(path, { name: photo.name, ...parameters }, { signal });
}

export const health = async () => (await call("health", {})).json();
export const list = async (parameters, signal) => (await call("photos", parameters, { signal })).json();
export const search = async (photo, parameters, signal) => (await callAbout(photo, "search", parameters, signal)).json();
export const match = async (photo, parameters, signal) => (await callAbout(photo, "matches", parameters, signal)).json();

/** The photo as the service sees it, with its full size. A browser cannot show HEIC or TIFF, and may turn a photo otherwise. */
export async function picture(photo, signal) {
  const response = await callAbout(photo, "thumbnail", { size: 1024 }, signal);
  const [width, height] = ["Photo-Width", "Photo-Height"].map((header) => Number(response.headers.get(header)));
  return { url: URL.createObjectURL(await response.blob()), width, height };
}
