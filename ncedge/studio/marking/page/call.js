// Asking the server. A failure throws its reason, in words for the user.
export async function call(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error(`ncedge has stopped. Start it again with --port ${location.port}, and keep this page open.`);
  });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

/** The address and the size of a picture that is ready to show. The caller revokes the address. */
export async function loadPicture(path) {
  const picture = new Image();
  picture.src = URL.createObjectURL(await (await call(path)).blob());
  await picture.decode();
  return { src: picture.src, size: [picture.naturalWidth, picture.naturalHeight] };
}
