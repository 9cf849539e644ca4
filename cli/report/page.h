#pragma once

#include <string>
#include <string_view>

#include <lockstep/cli/report/sections.h>

namespace lockstep::cli {

/// How every report begins, by which an earlier one is known.
inline constexpr std::string_view page_start = "<!DOCTYPE html>\n<!-- A Lockstep report -->\n";

/// A whole page, with no script and nothing to fetch.
std::string report_page(Runs runs);

/// The text of style.css.
std::string_view style_sheet();

}  // namespace lockstep::cli
