#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"

namespace tessera {

struct Sentence {
  size_t begin = 0;  // Its bytes in the document.
  size_t end = 0;
  std::string text;  // Those bytes, with each line break and the spacing around it as one space.
};

// The sentences of a document that hold a letter, in order and in linear time. What lies between
// them is spacing, list markers and letterless text.
//
// The boundaries are Unicode's (UAX #29), except that titles such as "Dr.", initials and a
// quotation that its sentence continues after do not end one. Nor does a line break, unless a blank
// line, a list item or a Markdown heading is next to it. `language`, such as "de", tells whether
// "3." can be an ordinal. Text that is not UTF-8 is INVALID_ARGUMENT. Thread-safe.
absl::StatusOr<std::vector<Sentence>> SplitSentences(std::string_view document,
                                                     std::string_view language = {});

}  // namespace tessera
