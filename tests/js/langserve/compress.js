// Prints each text of a JSON list as LangServe's playground would put it in a URL.
import LZString from "lz-string";

const texts = JSON.parse(process.argv[2]);
console.log(JSON.stringify(texts.map((text) => LZString.compressToEncodedURIComponent(text))));
