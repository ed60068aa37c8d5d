import { ImageOff } from "lucide-react";
import { isEmbeddedImage, isWebAddress } from "../lib/addresses";

/** A remote address could carry data out or tell its owner who is reading, so it is never fetched unasked. */
export function Picture({ url, alt }: { url: string; alt?: string }) {
  if (isEmbeddedImage(url)) return <img className="picture" src={url} alt={alt || "Attached to the message"} />;
  return (
    <span className="remote">
      <ImageOff />
      Image not loaded
      {isWebAddress(url) ? (
        <a className="link clip" href={url} target="_blank" rel="noreferrer">
          {url}
        </a>
      ) : (
        <span className="clip">{url.slice(0, 2000)}</span>
      )}
    </span>
  );
}
