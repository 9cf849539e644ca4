#pragma once

#include <lockstep/io/fields/words.h>
#include <lockstep/io/preprocessing.h>

// From text to token ids.
namespace lockstep::detail {

/// How many characters a token has: K for `kmer:K`, 1 for `characters`, and 0 for `words` and `ids`. Any other
/// name is an InputError.
int64_t letters_in_token(const std::string& tokens);

/// Characters are Unicode code points, k-mers overlap, and words stand between white space.
Words tokenise(const Names& texts, const std::string& tokens);

/// The padding, the unknown token, and then `words` in sorted order. The tokens of `earlier` weights keep their ids.
void set_vocabulary(Names words, const std::optional<Preprocessing>& earlier, Preprocessing& learnt);
/// The id of each of `words`.
std::vector<int32_t> token_ids(const Names& words, const Preprocessing& learnt);

}  // namespace lockstep::detail
