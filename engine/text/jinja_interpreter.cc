#include <map>
#include <span>
#include <utility>

#include "engine/text/jinja_syntax.h"

namespace tessera::jinja {
namespace {

constexpr int kMaxDepth = 600;  // Of nodes being run, through macros.

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables;
};

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Interpreter {
 public:
  explicit Interpreter(Budget& budget) : budget_(budget) {}

  std::string Run(const Node& root, const Container& variables) {
    for (size_t i = 0; i < variables.keys.size(); ++i) {
      globals_.variables[variables.keys[i].AsString()] = variables.items[i];
    }
    std::string out;
    Execute(root, globals_, out);
    return out;
  }

 private:
  // An error ends the whole run, so nothing needs to undo the count.
  void Enter() {
    budget_.Spend(Budget::kStep);
    if (++depth_ > kMaxDepth) Fail("its macros call each other too deeply");
  }

  Value Lookup(const std::string& name, const Scope& innermost) const {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto entry = scope->variables.find(name); entry != scope->variables.end()) {
        return entry->second;
      }
    }
    const bool callable = macros_.contains(name) || FindFunction(name) != nullptr;
    return Named(callable ? Value::kFunction : Value::kUndefined, name);
  }

  void Assign(const Node& target, Value value, Scope& scope) {
    if (target.kind == Node::kVariable) {
      scope.variables[target.name] = std::move(value);
    } else if (target.kind == Node::kAttribute) {
      const Value object = Evaluate(target.children[0], scope);
      if (object.kind != Value::kNamespace) Fail("cannot set an attribute of ", object.Describe());
      object.container->Set(String(target.name), std::move(value));
      object.container->weight = 0;  // A namespace is never printed or compared by its contents.
    } else {
      const std::vector<Value> items = Iterate(value, budget_);
      if (items.size() != target.children.size()) {
        Fail("cannot unpack ", items.size(), " values into ", target.children.size(), " names");
      }
      for (size_t i = 0; i < items.size(); ++i) Assign(target.children[i], items[i], scope);
    }
  }

  Flow Loop(const Node& node, const Scope& scope, std::string& out) {
    const Node& target = node.children[0];
    std::vector<Value> kept;
    Scope trial = {&scope};
    for (Value& item : Iterate(Evaluate(node.children[1], scope), budget_)) {
      Assign(target, item, trial);
      if (Evaluate(node.children[2], trial).IsTrue()) kept.push_back(std::move(item));
    }
    Value loop = List(std::move(kept), Value::kLoop);
    const std::vector<Value>& items = loop.container->items;
    for (; loop.integer < items.size(); ++loop.integer) {
      Scope body = {&scope, {{"loop", loop}}};
      Assign(target, items[loop.integer], body);
      if (Execute(node.children[3], body, out) == Flow::kBreak) break;
    }
    Scope otherwise = {&scope};
    return items.empty() ? Execute(node.children[4], otherwise, out) : Flow::kNext;
  }

  Flow Execute(const Node& node, Scope& scope, std::string& out) {
    Enter();
    const std::vector<Node>& children = node.children;
    Flow flow = Flow::kNext;
    if (node.kind == Node::kBlock) {
      for (size_t i = 0; i < children.size() && flow == Flow::kNext; ++i) {
        flow = Execute(children[i], scope, out);
      }
    } else if (node.kind == Node::kPrint) {
      const std::string text = ToText(Evaluate(children[0], scope));
      budget_.Spend(text.size());
      budget_.CheckSize(out.size() + text.size());
      out += text;
    } else if (node.kind == Node::kIf) {
      size_t branch = 0;
      while (branch < children.size() && !Evaluate(children[branch], scope).IsTrue()) branch += 2;
      if (branch < children.size()) flow = Execute(children[branch + 1], scope, out);
    } else if (node.kind == Node::kFor) {
      flow = Loop(node, scope, out);
    } else if (node.kind == Node::kSet) {
      Assign(children[0], Evaluate(children[1], scope), scope);
    } else if (node.kind == Node::kMacro) {
      macros_[node.name] = &node;
    } else {
      flow = node.kind == Node::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    --depth_;
    return flow;
  }

  std::vector<Value> EvaluateAll(std::span<const Node> nodes, const Scope& scope) {
    std::vector<Value> values;
    values.reserve(nodes.size());
    for (const Node& node : nodes) values.push_back(Evaluate(node, scope));
    return values;
  }

  Value CallMacro(const Node& macro, Call& call) {
    Scope scope = {&globals_};
    const Value absent = Named(Value::kUndefined, "");
    for (size_t i = 0; i < macro.names.size(); ++i) {
      const Value given = call.Get(i, macro.names[i], absent);
      scope.variables[macro.names[i]] =
          given.text == absent.text ? Evaluate(macro.children[i], scope) : given;
    }
    return Evaluate(macro.children.back(), scope);
  }

  Value CallFunction(const Node& node, const Scope& scope) {
    std::vector<Value> arguments = EvaluateAll(node.children, scope);
    Call call(std::move(arguments), node.names, budget_);
    Value result;
    if (node.builtin != nullptr) {
      result = node.builtin(call);
    } else if (const auto macro = macros_.find(node.name); macro != macros_.end()) {
      result = CallMacro(*macro->second, call);
    } else if (const Builtin function = FindFunction(node.name)) {
      result = function(call);
    } else {
      Fail("the macro '", node.name, "' is called before it is defined");
    }
    call.CheckAllRead(node.name);
    return result;
  }

  Value Compare(const Node& node, const Scope& scope) {
    Value left = Evaluate(node.children[0], scope);
    for (size_t i = 0; i < node.names.size(); ++i) {
      Value right = Evaluate(node.children[i + 1], scope);
      if (!ApplyOperator(node.names[i], left, right, budget_).IsTrue()) return Bool(false);
      left = std::move(right);
    }
    return Bool(true);
  }

  // An operation that needs all its operands.
  Value Combine(const Node& node, std::vector<Value> operands) {
    switch (node.kind) {
      case Node::kAttribute:
        return Attribute(operands[0], node.name);
      case Node::kItem:
        return Item(operands[0], operands[1], budget_);
      case Node::kSlice:
        return Slice(operands[0], operands[1], operands[2], operands[3], budget_);
      case Node::kNot:
        return Bool(!operands[0].IsTrue());
      case Node::kOperator:
        return ApplyOperator(node.name, operands[0], operands[1], budget_);
      case Node::kDict: {
        Value dict = Dict({}, {});
        for (size_t i = 0; i < operands.size(); i += 2) {
          budget_.Spend(i);
          dict.container->Set(operands[i], operands[i + 1]);
        }
        return dict;
      }
      default:
        return List(std::move(operands), node.kind == Node::kList ? Value::kList : Value::kTuple);
    }
  }

  Value Compute(const Node& node, const Scope& scope) {
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Node::kLiteral:
        return node.literal;
      case Node::kVariable:
        return Lookup(node.name, scope);
      case Node::kAnd:
      case Node::kOr: {
        const Value left = Evaluate(children[0], scope);
        return left.IsTrue() == (node.kind == Node::kOr) ? left : Evaluate(children[1], scope);
      }
      case Node::kConditional:
        return Evaluate(children[Evaluate(children[0], scope).IsTrue() ? 1 : 2], scope);
      case Node::kComparison:
        return Compare(node, scope);
      case Node::kCall:
        return CallFunction(node, scope);
      case Node::kCapture: {
        Scope inner = {&scope};
        std::string out;
        Execute(children[0], inner, out);
        return TakeString(std::move(out));
      }
      default:
        return Combine(node, EvaluateAll(children, scope));
    }
  }

  Value Evaluate(const Node& node, const Scope& scope) {
    Enter();
    Value value = Compute(node, scope);
    budget_.CheckSize(value.Weight());
    // What nothing else holds has just been made.
    if (value.text.use_count() == 1) budget_.Spend(value.text->size());
    if (value.container.use_count() == 1) {
      budget_.Spend(value.container->items.size() * Budget::kStep);
    }
    --depth_;
    return value;
  }

  Budget& budget_;
  Scope globals_;
  std::map<std::string_view, const Node*> macros_;
  int depth_ = 0;
};

}  // namespace

std::string Render(const Node& root, const Value& variables, Budget& budget) {
  return Interpreter(budget).Run(root, variables.AsDict());
}

}  // namespace tessera::jinja
