#pragma once

#include <lockstep/models/model.h>
#include <lockstep/trainers/task.h>

namespace lockstep {

/// The task that trains `model` on what load_data gives for `target`.
///
/// It predicts scores, but for the next token or item: there a sample's prediction has two rows, the ids of the
/// `choices` likeliest and their probabilities. Items that a user has seen are never ranked.
std::unique_ptr<Task> make_task(Model model, Target target, int64_t choices = 10);

}  // namespace lockstep
