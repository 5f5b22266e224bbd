import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc checks this, and knows the globals of browsers and of Node.js.
      "no-undef": "off",
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
      "max-lines": ["error", 300],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Names come from profiled programs. Build elements with el().",
        })),
      ],
      // The modules are joined into one by dropping their imports, which a namespace would not survive.
      "no-restricted-syntax": ["error", { selector: "ImportNamespaceSpecifier", message: "Import each name." }],
    },
  },
];
