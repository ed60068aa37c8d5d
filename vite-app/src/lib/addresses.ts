/** Pictures that are in the row itself and cannot hold a script. Anything else would be a request. */
export const isEmbeddedImage = (url: string) => /^data:image\/(png|jpe?g|gif|webp|avif|bmp)[;,]/i.test(url);

export const isWebAddress = (url: string) => /^https?:\/\//i.test(url);
