// From a template's source to its tree, and from the tree to text. Each stage throws Error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/jinja_builtins.h"
#include "engine/text/jinja_value.h"

namespace tessera::jinja {

struct Token {
  enum Kind : uint8_t { kText, kSymbol, kName, kLiteral, kEnd };

  Kind kind = kEnd;
  std::string text;  // The symbols include {{, }}, {% and %}.
  Value literal;
  int line = 0;
};

// With `trim_blocks` and `lstrip_blocks`. The last token is kEnd.
std::vector<Token> Lex(std::string_view source);

struct Node {
  // The comments list the children.
  enum Kind : uint8_t {
    kLiteral,
    kVariable,
    kList,         // Items.
    kTuple,        // Items.
    kDict,         // Keys and values in turn.
    kAttribute,    // Object.
    kItem,         // Object, key.
    kSlice,        // Object, start, stop, step.
    kNot,          // Operand.
    kAnd,          // Left, right.
    kOr,           // Left, right.
    kOperator,     // Left, right.
    kComparison,   // Operands, with one of `names` between each two.
    kConditional,  // Condition, then, otherwise.
    kCall,         // Arguments, of which a filter's, test's or method's subject is the first.
    kCapture,      // A block, whose output is the value.

    kBlock,  // Statements.
    kPrint,  // Value.
    kIf,     // Conditions and blocks in turn.
    kFor,    // Target, collection, filter, body, block for no items.
    kSet,    // Target, value.
    kMacro,  // A default for each of `names`, then the body.
    kBreak,
    kContinue
  };

  Kind kind = kLiteral;
  std::vector<Node> children;
  std::string name;  // Of the variable, attribute, operator or macro, or what is called.
  std::vector<std::string> names;  // Of a macro's parameters, or a call's last arguments.
  Value literal;
  Builtin builtin = nullptr;  // A filter, test or method. Other calls are looked up by name.
  int line = 0;
  int height = 0;
};

// Fails on any tag, filter, test, method or function that the interpreter lacks.
Node Parse(std::string_view source);

// `variables` is a dict.
std::string Render(const Node& root, const Value& variables, Budget& budget);

}  // namespace tessera::jinja
