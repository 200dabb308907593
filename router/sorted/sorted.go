// Package sorted sorts lists whose speed does not matter, such as those of a report. The sorts of package
// slices are compiled again for each type of element, which costs the ARM binary about 20 KiB a type.
package sorted

import (
	"iter"
	"slices"
	"sort"
)

// InPlace is [slices.SortStableFunc].
func InPlace[T any](list []T, compare func(a, b T) int) {
	sort.SliceStable(list, func(i, j int) bool { return compare(list[i], list[j]) < 0 })
}

// Collect is [slices.SortedStableFunc].
func Collect[T any](all iter.Seq[T], compare func(a, b T) int) []T {
	list := slices.Collect(all)
	InPlace(list, compare)
	return list
}
