package problem

import "strings"

// Nearest returns the candidate that word is most likely a slip for, if any is close.
func Nearest(word string, candidates []string) (string, bool) {
	fold := strings.NewReplacer("_", "", "-", "")
	word = fold.Replace(strings.ToLower(word))
	best, bestDistance := "", min(len(word)/3+1, 3)+1
	for _, candidate := range candidates {
		folded := fold.Replace(strings.ToLower(candidate))
		if len(word) > len(folded)+bestDistance {
			continue
		}
		if distance := EditDistance(word, folded); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best, best != ""
}

// KeyRemedy says what to do about an unknown key, given the valid ones in its place.
func KeyRemedy(key string, valid []string) string {
	if nearest, ok := Nearest(key, valid); ok {
		return "did you mean " + nearest + "?"
	}
	return "remove it; the keys here are " + strings.Join(valid, ", ")
}

// EditDistance counts insertions, deletions, changes and swaps of neighbours.
func EditDistance(a, b string) int {
	rows := make([][]int, len(a)+1)
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
		for j := range rows[i] {
			if i == 0 || j == 0 {
				rows[i][j] = i + j
				continue
			}
			change := 1
			if a[i-1] == b[j-1] {
				change = 0
			}
			rows[i][j] = min(rows[i-1][j]+1, rows[i][j-1]+1, rows[i-1][j-1]+change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				rows[i][j] = min(rows[i][j], rows[i-2][j-2]+1)
			}
		}
	}
	return rows[len(a)][len(b)]
}
