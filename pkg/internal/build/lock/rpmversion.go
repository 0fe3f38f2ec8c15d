package lock

import (
	"cmp"
	"regexp"
	"strings"
)

// Compare orders two releases of one package as rpm does.
func (p RPMPackage) Compare(other RPMPackage) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), compareRPMVersions(p.Version, other.Version), compareRPMVersions(p.Release, other.Release))
}

// rpmSegment matches the parts of a version. All between them only separates.
var rpmSegment = regexp.MustCompile(`[0-9]+|[a-zA-Z]+|[~^]`)

// The kinds of segments, from the oldest.
const (
	preRelease = iota
	endOfVersion
	snapshot
	letters
	number
)

func compareRPMVersions(a, b string) int {
	left, right := append(rpmSegment.FindAllString(a, -1), ""), append(rpmSegment.FindAllString(b, -1), "")
	for i := range min(len(left), len(right)) {
		if order := compareSegments(left[i], right[i]); order != 0 {
			return order
		}
	}
	return 0
}

func compareSegments(a, b string) int {
	if order := cmp.Compare(kindOfSegment(a), kindOfSegment(b)); order != 0 || kindOfSegment(a) != number {
		return cmp.Or(order, strings.Compare(a, b))
	}
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func kindOfSegment(segment string) int {
	switch {
	case segment == "~":
		return preRelease
	case segment == "":
		return endOfVersion
	case segment == "^":
		return snapshot
	case segment[0] > '9':
		return letters
	}
	return number
}
