// Types for the JSDoc annotations. Browsers do not load this file: see tests/web/typecheck.

import type { components, paths } from "#openapi";
import type englishCatalogue from "./i18n/catalogues/en.json";

type Operation<M extends Method, R extends keyof paths> = NonNullable<paths[R][M]>;
type JsonContent<T> = T extends { content: { "application/json": infer Body } } ? Body : null;
type BodyOption<O> = O extends { requestBody: infer B }
  ? { body: JsonContent<B> }
  : O extends { requestBody?: infer B }
    ? { body?: JsonContent<B> }
    : never;
type RequestOptions<O> = O extends { parameters: infer P }
  ? Omit<P, "header" | "cookie"> & BodyOption<O> & { timeoutMs?: number }
  : never;
type SuccessBody<O> = O extends { responses: infer R }
  ? JsonContent<R[keyof R & (200 | 201 | 202 | 204)]>
  : never;
type Complete<T> = T extends unknown[]
  ? { [K in keyof T]: Complete<T[K]> }
  : T extends object
    ? { [K in keyof T as null extends T[K] ? never : K]-?: Complete<T[K]> } & {
        [K in keyof T as null extends T[K] ? K : never]: T[K];
      }
    : T;
type TagOf<S extends string> = S extends `${infer Tag}.${string}` ? Tag : S;

declare global {
  type Schemas = components["schemas"];
  type Method = "get" | "put" | "post" | "patch" | "delete";
  type Route<M extends Method> = { [R in keyof paths]: paths[R][M] extends object ? R : never }[keyof paths];
  type RequestArguments<M extends Method, R extends keyof paths> =
    {} extends RequestOptions<Operation<M, R>>
      ? [options?: RequestOptions<Operation<M, R>>]
      : [options: RequestOptions<Operation<M, R>>];
  type ResponseBody<M extends Method, R extends keyof paths> = SuccessBody<Operation<M, R>>;

  type Verdict = Schemas["Verdict"];
  type Outcome = Verdict["verdict"];
  type ReasonCode = Schemas["ReasonCode"];
  type Capture = Schemas["CaptureDetails"];
  // Only the CLI has no activation.
  type Recipe = Schemas["RecipeDetails"] & { activation: Schemas["Activation"] };
  type LineStatus = Schemas["LineStatus"];
  // The server always sends the keys that a request may omit.
  type Rules = Complete<Schemas["SortingRules"]>;
  type Box = [x0: number, y0: number, x1: number, y1: number];
  type Size = { width: number; height: number };

  type MessageKey = keyof typeof englishCatalogue;
  type View = import("./ui/view.js").View;
  type Child = Node | string | number | boolean | null | undefined | Child[];
  type ElementOf<S extends string> =
    TagOf<S> extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[TagOf<S>] : HTMLElement;
  type Properties<E> = { [K in Exclude<keyof E, "style">]?: E[K] | null } & {
    style?: Partial<CSSStyleDeclaration>;
  };

  const Plotly: {
    react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
    purge(element: HTMLElement): void;
  };
}
