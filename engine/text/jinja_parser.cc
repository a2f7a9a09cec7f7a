// Recursive descent, with Jinja's own precedence.
#include <algorithm>
#include <initializer_list>
#include <map>
#include <set>
#include <utility>

#include "engine/text/jinja_syntax.h"

namespace tessera::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

// These bound the stack.
constexpr int kMaxNesting = 100;
constexpr int kMaxHeight = 300;

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  Node Template() {
    Node root = Block({});
    for (const auto& [name, line] : called_) {
      if (!macros_.contains(name) && FindFunction(name) == nullptr) {
        Fail("line ", line, ": the function '", name, "' is not supported");
      }
    }
    return root;
  }

 private:
  // Counts one level of recursion for as long as it lives.
  class Nested {
   public:
    explicit Nested(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > kMaxNesting) parser.Refuse("nesting this deep");
    }
    ~Nested() { --depth_; }

   private:
    int& depth_;
  };

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  bool At(Words words, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.kind == Token::kSymbol || token.kind == Token::kName) &&
           std::ranges::count(words, token.text) > 0;
  }

  bool Accept(std::string_view word) {
    if (!At({word})) return false;
    ++position_;
    return true;
  }

  const Token& Next() { return tokens_[position_++]; }

  [[noreturn]] void Expected(std::string_view what) const {
    Fail("line ", Peek().line, ": expected ", what, ", not ", Peek().text);
  }

  [[noreturn]] void Refuse(std::string_view what) const {
    Fail("line ", Peek().line, ": ", what, " is not supported");
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) Expected(word);
  }

  std::string Name() {
    if (Peek().kind != Token::kName) Expected("a name");
    return Next().text;
  }

  void Adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxHeight) Refuse("an expression this long");
    parent.children.push_back(std::move(child));
  }

  // Takes its children by moving them.
  template <typename... Children>
  Node Make(Node::Kind kind, std::string_view name, Children&&... children) const {
    Node node = {.kind = kind, .name = std::string(name), .line = Peek().line};
    (Adopt(node, std::forward<Children>(children)), ...);
    return node;
  }

  static Node Literal(Value value) { return {.literal = std::move(value)}; }

  // Statements up to a tag with one of these names, which is left as the next token.
  Node Block(Words ends) {
    const Nested nested(*this);
    Node block = Make(Node::kBlock, "");
    while (Peek().kind != Token::kEnd) {
      if (Peek().kind == Token::kText) {
        Adopt(block, Make(Node::kPrint, "", Literal(String(Next().text))));
      } else if (Accept("{{")) {
        Adopt(block, Make(Node::kPrint, "", Tuple()));
        Expect("}}");
      } else {
        Expect("{%");
        if (At(ends)) return block;
        Adopt(block, Statement());
        Expect("%}");
      }
    }
    if (ends.size() > 0) Expected(*std::prev(ends.end()));
    return block;
  }

  Node Body(Words ends) {
    Accept(":");
    Expect("%}");
    return Block(ends);
  }

  // A body whose output is a value. It has a scope of its own, and no loop around it.
  Node Capture(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    ++scopes_;
    Node capture = Make(Node::kCapture, "", Body({end}));
    --scopes_;
    loops_ = loops;
    Expect(end);
    return capture;
  }

  Node Statement() {
    const std::string tag = Name();
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "generation") return Make(Node::kPrint, "", Capture("endgeneration"));
    if (tag == "filter") return Make(Node::kPrint, "", FilteredCapture("endfilter"));
    if ((tag == "break" || tag == "continue") && loops_ > 0) {
      return Make(tag == "break" ? Node::kBreak : Node::kContinue, "");
    }
    Refuse(Cat("the tag '", tag, "' here"));
  }

  Node If() {
    Node node = Make(Node::kIf, "");
    do {
      Adopt(node, Or());
      Adopt(node, Body({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Adopt(node, Literal(Bool(true)));
      Adopt(node, Body({"endif"}));
    }
    Expect("endif");
    return node;
  }

  // A name, or names to unpack into.
  Node Target() {
    const Nested nested(*this);
    Node tuple = Make(Node::kTuple, "");
    do {
      if (Accept("(")) {
        Adopt(tuple, Target());
        Expect(")");
      } else {
        Adopt(tuple, Make(Node::kVariable, Name()));
      }
    } while (Accept(","));
    if (tuple.children.size() == 1) return std::move(tuple.children[0]);
    return tuple;
  }

  Node For() {
    Node node = Make(Node::kFor, "", Target());
    Expect("in");
    Adopt(node, Tuple(&Parser::Or));
    Adopt(node, Accept("if") ? Expression() : Literal(Bool(true)));
    if (At({"recursive"})) Refuse("a recursive loop");
    ++scopes_;
    ++loops_;
    Adopt(node, Body({"else", "endfor"}));
    --loops_;
    Adopt(node, Accept("else") ? Body({"endfor"}) : Make(Node::kBlock, ""));
    --scopes_;
    Expect("endfor");
    return node;
  }

  // Filters, and then the body that they apply to.
  Node FilteredCapture(std::string_view end) {
    Node filters = Filter(Node());
    while (Accept("|")) filters = Filter(std::move(filters));
    Node* subject = &filters;
    while (subject->kind == Node::kCall) subject = &subject->children.front();
    *subject = Capture(end);
    filters.height += subject->height;
    return filters;
  }

  Node Set() {
    Node target = Target();
    if (Accept(".")) target = Make(Node::kAttribute, Name(), std::move(target));
    Node node = Make(Node::kSet, "", std::move(target));
    if (Accept("=")) {
      Adopt(node, Tuple());
    } else {
      Adopt(node, Accept("|") ? FilteredCapture("endset") : Capture("endset"));
    }
    return node;
  }

  Node Macro() {
    if (scopes_ > 0) Refuse("a macro inside a loop or another macro");
    Node node = Make(Node::kMacro, Name());
    macros_.insert(node.name);
    Expect("(");
    while (MoreItems(node, ")")) {
      node.names.push_back(Name());
      Adopt(node, Accept("=") ? Expression() : Node());
    }
    Adopt(node, Capture("endmacro"));
    return node;
  }

  // Reads the comma after the first `skipped` children of `list`, or the closing bracket.
  bool MoreItems(const Node& list, std::string_view closing, size_t skipped = 0) {
    if (list.children.size() > skipped && !At({closing})) Expect(",");
    return !Accept(closing);
  }

  Node Tuple(Node (Parser::*item)() = &Parser::Expression) {
    Node first = (this->*item)();
    if (!At({","})) return first;
    Node tuple = Make(Node::kTuple, "", std::move(first));
    while (Accept(",") && !At({")", "}}", "%}"})) Adopt(tuple, (this->*item)());
    return tuple;
  }

  Node Expression() {
    const Nested nested(*this);
    Node node = Or();
    while (Accept("if")) {
      node = Make(Node::kConditional, "", Or(), std::move(node));
      Adopt(node, Accept("else") ? Expression() : Node());
    }
    return node;
  }

  Node LeftToRight(Node::Kind kind, Words operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (At(operators)) {
      if (At({"%"}) && node.literal.kind == Value::kString) Refuse("formatting with %");
      node = Make(kind, Next().text, std::move(node));
      Adopt(node, (this->*operand)());
    }
    return node;
  }

  Node Or() { return LeftToRight(Node::kOr, {"or"}, &Parser::And); }
  Node And() { return LeftToRight(Node::kAnd, {"and"}, &Parser::Not); }
  Node Sum() { return LeftToRight(Node::kOperator, {"+", "-"}, &Parser::Concatenation); }
  Node Concatenation() { return LeftToRight(Node::kOperator, {"~"}, &Parser::Product); }
  Node Product() { return LeftToRight(Node::kOperator, {"*", "/", "//", "%"}, &Parser::Power); }
  Node Power() { return LeftToRight(Node::kOperator, {"**"}, &Parser::Filtered); }

  Node Not() {
    if (!Accept("not")) return Comparison();
    const Nested nested(*this);
    return Make(Node::kNot, "", Not());
  }

  // A chain such as a < b < c is one node.
  Node Comparison() {
    Node node = Sum();
    for (bool chained = false;; chained = true) {
      const bool negated = At({"not"}) && At({"in"}, 1) && Accept("not");
      if (!At({"==", "!=", "<", "<=", ">", ">=", "in"})) return node;
      const std::string op = Cat(negated ? "not " : "", Next().text);
      if (!chained) node = Make(Node::kComparison, "", std::move(node));
      node.names.push_back(op);
      Adopt(node, Sum());
    }
  }

  Node Signed() {
    if (!At({"-", "+"})) return Postfix(Primary());
    const Nested nested(*this);
    const int sign = Next().text == "-" ? -1 : 1;
    Node operand = Make(Node::kOperator, "-", Signed(), Literal(Int(0)));  // Numbers only.
    return Make(Node::kOperator, "*", Literal(Int(sign)), std::move(operand));
  }

  Node Filtered() {
    Node node = Signed();
    while (At({"|", "is"})) {
      node = Next().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
    }
    return node;
  }

  Node CallOf(std::string_view kind, Builtin (*find)(std::string_view), std::string_view name,
              Node subject) {
    Node call = Make(Node::kCall, name, std::move(subject));
    call.builtin = find(name);
    if (call.builtin == nullptr) Refuse(Cat("the ", kind, " '", name, "'"));
    if (Accept("(")) Arguments(call);
    return call;
  }

  void Arguments(Node& call) {
    for (const size_t subjects = call.children.size(); MoreItems(call, ")", subjects);) {
      if (At({"*", "**"})) Refuse("unpacking arguments with *");
      if (At({"="}, 1)) {
        call.names.push_back(Name());
        Expect("=");
      } else if (!call.names.empty()) {
        Expected("a named argument");
      }
      Adopt(call, Expression());
    }
  }

  Node Filter(Node subject) {
    Node call = CallOf("filter", FindFilter, Name(), std::move(subject));
    // Some filters take the name of a test or of another filter.
    const bool is_map = call.name == "map";
    const bool selects = call.name.starts_with("select") || call.name.starts_with("reject");
    const size_t position = call.name.ends_with("attr") ? 2 : 1;
    if ((is_map || selects) && position + call.names.size() < call.children.size()) {
      const Value& name = call.children[position].literal;
      if (name.kind == Value::kString && (is_map ? FindFilter : FindTest)(*name.text) == nullptr) {
        Refuse(Cat(is_map ? "the filter '" : "the test '", *name.text, "'"));
      }
    }
    return call;
  }

  Node Test(Node subject) {
    const bool negated = Accept("not");
    const bool has_brackets = At({"("}, 1);
    Node call = CallOf("test", FindTest, Name(), std::move(subject));
    const bool operand_follows =
        Peek().kind == Token::kName || Peek().kind == Token::kLiteral || At({"[", "{"});
    if (!has_brackets && operand_follows && !At({"else", "or", "and", "if"})) {
      Adopt(call, Postfix(Primary()));
    }
    if (negated) return Make(Node::kNot, "", std::move(call));
    return call;
  }

  Node Subscript(Node object) {
    const auto bound = [&] { return At({":", "]"}) ? Literal(None()) : Expression(); };
    Node node = Make(Node::kItem, "", std::move(object), bound());
    if (Accept(":")) {
      node.kind = Node::kSlice;
      Adopt(node, bound());
      Accept(":");
      Adopt(node, bound());
    }
    Expect("]");
    return node;
  }

  Node Postfix(Node node) {
    while (true) {
      if (Accept("[")) {
        node = Subscript(std::move(node));
      } else if (!Accept(".")) {
        return node;
      } else if (Peek().kind == Token::kLiteral) {
        node = Make(Node::kItem, "", std::move(node), Literal(Next().literal));
      } else if (At({"("}, 1)) {
        node = CallOf("method", FindMethod, Name(), std::move(node));
      } else {
        node = Make(Node::kAttribute, Name(), std::move(node));
      }
    }
  }

  Node Collection(Node::Kind kind, std::string_view closing) {
    Node node = Make(kind, "");
    while (MoreItems(node, closing)) {
      Adopt(node, Expression());
      if (kind != Node::kDict) continue;
      Expect(":");
      Adopt(node, Expression());
    }
    return node;
  }

  Node Primary() {
    if (Peek().kind == Token::kLiteral) {
      if (Peek().literal.kind != Value::kString) return Literal(Next().literal);
      std::string text;
      while (Peek().literal.kind == Value::kString) text += *Next().literal.text;
      return Literal(TakeString(std::move(text)));
    }
    if (Accept("[")) return Collection(Node::kList, "]");
    if (Accept("{")) return Collection(Node::kDict, "}");
    if (Accept("(")) {
      Node node = At({")"}) ? Make(Node::kTuple, "") : Tuple();
      Expect(")");
      return node;
    }
    if (Peek().kind != Token::kName) Expected("a value");
    const std::string name = Name();
    if (name == "true" || name == "True") return Literal(Bool(true));
    if (name == "false" || name == "False") return Literal(Bool(false));
    if (name == "none" || name == "None") return Literal(None());
    if (!Accept("(")) return Make(Node::kVariable, name);
    Node call = Make(Node::kCall, name);
    called_.emplace(name, call.line);
    Arguments(call);
    return call;
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  int loops_ = 0;   // Around the present token, within its macro.
  int scopes_ = 0;  // Around the present token.
  std::set<std::string> macros_;
  std::map<std::string, int> called_;  // Each function, and the line of its first call.
};

}  // namespace

Node Parse(std::string_view source) { return Parser(Lex(source)).Template(); }

}  // namespace tessera::jinja
