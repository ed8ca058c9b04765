import js from "@eslint/js";

export default [
  { ignores: ["types/"] },
  js.configs.recommended,
  { languageOptions: { globals: { TextDecoder: "readonly", TextEncoder: "readonly" } } },
];
