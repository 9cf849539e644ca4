#include <algorithm>
#include <array>
#include <set>

#include <lockstep/io/features/tokens.h>
#include <lockstep/io/fields/list_cell.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

size_t after_character(std::string_view text, size_t at) {
  for (++at; at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80;) ++at;
  return at;
}

class Cutter {
 public:
  explicit Cutter(Words& words) : words_(words) { code_of_byte_.fill(-1); }

  void add_windows(std::string_view text, int64_t letters) {
    size_t end = 0;
    for (int64_t i = 1; i < letters; ++i) end = after_character(text, end);
    for (size_t begin = 0; end < text.size(); begin = after_character(text, begin)) {
      end = after_character(text, end);
      add(text.substr(begin, end - begin));
    }
  }

 private:
  void add(std::string_view token) {
    if (token.size() > 1) {
      words_.add(token);
      return;
    }
    int32_t& code = code_of_byte_[static_cast<unsigned char>(token.front())];
    if (code < 0) code = words_.code_of(token);
    words_.add_code(code);
  }

  Words& words_;
  std::array<int32_t, 256> code_of_byte_{};  // Spares most characters the hashing.
};

}  // namespace

int64_t letters_in_token(const std::string& tokens) {
  constexpr int64_t longest_kmer = 32;
  if (tokens == "words" || tokens == "ids") return 0;
  if (tokens == "characters") return 1;
  const int64_t letters = tokens.starts_with("kmer:") ? parse_integer(tokens.substr(5)).value_or(0) : 0;
  if (letters < 1 || letters > longest_kmer) {
    throw InputError(option("tokens"), " must be characters, words, ids, or kmer:K with K from 1 to 32, but is ",
                     quote(tokens), ".");
  }
  return letters;
}

Words tokenise(const Names& texts, const std::string& tokens) {
  const int64_t letters = letters_in_token(tokens);
  Words words;
  Cutter cutter(words);
  for (const std::string& text : texts) {
    if (letters > 0) {
      cutter.add_windows(text, letters);
    } else {
      for (const std::string_view word : split_at_spaces(text)) words.add(word);
    }
    words.end_row();
  }
  return words;
}

void set_vocabulary(Names words, const std::optional<Preprocessing>& earlier, Preprocessing& learnt) {
  Names kept{"<padding>", "<unknown>"};
  if (earlier && earlier->tokens == learnt.tokens && earlier->vocabulary.size() > kept.size())
    kept = earlier->vocabulary;
  const std::set<std::string_view> known(kept.begin() + 2, kept.end());
  std::erase_if(words, [&](const std::string& word) { return known.contains(word); });
  std::ranges::sort(words, naturally_before);
  words.insert(words.begin(), kept.begin(), kept.end());
  learnt.vocabulary_size = std::ssize(words);
  learnt.vocabulary = std::move(words);
}

std::vector<int32_t> token_ids(const Names& words, const Preprocessing& learnt) {
  std::unordered_map<std::string_view, int32_t> id_of;
  for (size_t id = Preprocessing::unknown_token + 1; id < learnt.vocabulary.size(); ++id) {
    id_of.emplace(learnt.vocabulary[id], id);
  }
  std::vector<int32_t> ids;
  for (const std::string& word : words) {
    const auto found = id_of.find(word);
    ids.push_back(found == id_of.end() ? int32_t{Preprocessing::unknown_token} : found->second);
  }
  return ids;
}

}  // namespace lockstep::detail
