package blockdev

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/terminal"
)

const (
	maxSelectorSize = 512
	// sizeSlack lets "size=256G" match whatever a maker sells under that name.
	sizeSlack = 0.1

	selectorRemedy = "write terms such as serial=S4EV*, wwn=0x5002538e40a1b2c3, model=Samsung*, bus=nvme, size>=100G, smallest, largest or any, " +
		"with commas between them"
)

// Selector picks a disk by what it is. All its terms must hold.
type Selector struct {
	terms []string
	tests []func(Disk) bool
	// prefer is "smallest", "largest" or empty.
	prefer string
	// asksForUSB keeps a stick from being taken for a built-in disk.
	asksForUSB bool
}

var (
	termForm = regexp.MustCompile(`^([A-Za-z]+)\s*(>=|<=|=|>|<|:)\s*(.+)$`)
	sizeForm = regexp.MustCompile(`^(\d{1,7}(?:\.\d{1,3})?)\s*([mgt])(i?)b?$`)
)

// NormalSelector checks a selector and returns its normal form.
func NormalSelector(text string) (string, error) {
	selector, err := ParseSelector(text)
	return selector.String(), err
}

// ParseSelector reads terms with commas between them.
func ParseSelector(text string) (Selector, error) {
	var s Selector
	if len(text) > maxSelectorSize {
		return s, problem.New(fmt.Sprintf("the selector is past the limit of %d bytes", maxSelectorSize), "use fewer terms")
	}
	for term := range strings.SplitSeq(text, ",") {
		if err := s.add(terminal.Words(term)); err != nil {
			return Selector{}, err
		}
	}
	return s, nil
}

func (s *Selector) add(term string) error {
	parts, word := termForm.FindStringSubmatch(term), strings.ToLower(term)
	switch {
	case (word == "smallest" || word == "largest") && s.prefer == "":
		s.prefer, s.terms = word, append(s.terms, word)
		return nil
	case word == "any":
		s.terms = append(s.terms, word)
		return nil
	case strings.HasPrefix(term, "/dev/"):
		return problem.New(fmt.Sprintf("%.100s may be another disk at the next boot", term), selectorRemedy)
	case parts == nil:
		return problem.New(fmt.Sprintf("%.100q is no term of a disk selector", term), selectorRemedy)
	}
	key, relation, value := strings.ToLower(parts[1]), strings.Replace(parts[2], ":", "=", 1), strings.Trim(parts[3], `"'`)
	test, err := testFor(key, relation, strings.ToLower(value))
	if err != nil {
		return err
	}
	exact := !strings.ContainsAny(value, "*?")
	s.asksForUSB = s.asksForUSB || key == "wwn" || key == "serial" && exact || key == "bus" && strings.EqualFold(value, "usb")
	s.terms, s.tests = append(s.terms, key+relation+value), append(s.tests, test)
	return nil
}

func testFor(key, relation, value string) (func(Disk) bool, error) {
	switch {
	case key == "size":
		return sizeTest(relation, value)
	case relation != "=" || value == "":
	case key == "serial":
		return func(d Disk) bool { return globs(value, d.Serial) }, nil
	case key == "model":
		return func(d Disk) bool { return globs(value, d.Model) }, nil
	case key == "wwn" && normalWWN(value) == "":
		return nil, problem.New(fmt.Sprintf("%.100q is not a WWN", value), "copy it from 'lsblk -o NAME,WWN'")
	case key == "wwn":
		return func(d Disk) bool { return d.WWN == normalWWN(value) }, nil
	case key == "bus" && !slices.Contains(Buses, value):
		return nil, problem.New(fmt.Sprintf("%.100q is not a bus", value), "use one of "+strings.Join(Buses, ", "))
	case key == "bus":
		return func(d Disk) bool { return d.Bus == value }, nil
	}
	return nil, problem.New(fmt.Sprintf("%.100q is no term of a disk selector", key+relation+value), selectorRemedy)
}

// globs knows only * and ?, and takes an underscore for a space, as udev does.
func globs(pattern, text string) bool {
	plain := strings.NewReplacer("_", " ", "/", " ", "[", "(", `\`, " ")
	matched, _ := path.Match(plain.Replace(pattern), plain.Replace(strings.ToLower(text)))
	return matched
}

func sizeTest(relation, value string) (func(Disk) bool, error) {
	parts := sizeForm.FindStringSubmatch(value)
	if parts == nil {
		return nil, problem.New(fmt.Sprintf("%.100q is not a size", value), "write a number and M, G or T, as in 100G")
	}
	wanted, _ := strconv.ParseFloat(parts[1], 64) // The pattern allows nothing else.
	for range strings.Index("mgt", parts[2]) + 2 {
		wanted *= map[string]float64{"": 1000, "i": 1024}[parts[3]]
	}
	return func(d Disk) bool {
		size := float64(d.Size)
		return map[string]bool{
			"=": size >= wanted*(1-sizeSlack) && size <= wanted*(1+sizeSlack),
			">": size > wanted, ">=": size >= wanted, "<": size < wanted, "<=": size <= wanted,
		}[relation]
	}, nil
}

func (s Selector) String() string { return strings.Join(s.terms, ",") }

// Matching returns the disks that meet every term, and are first by size if it asks for that.
func (s Selector) Matching(disks []Disk) []Disk {
	found := slices.DeleteFunc(slices.Clone(disks), func(d Disk) bool {
		return d.ReadOnly || d.Bus == "usb" && !s.asksForUSB || slices.ContainsFunc(s.tests, func(test func(Disk) bool) bool { return !test(d) })
	})
	if s.prefer == "" || len(found) == 0 {
		return found
	}
	bySize := func(a, b Disk) int { return cmp.Compare(a.Size, b.Size) }
	best := slices.MinFunc(found, bySize)
	if s.prefer == "largest" {
		best = slices.MaxFunc(found, bySize)
	}
	return slices.DeleteFunc(found, func(d Disk) bool { return d.Size != best.Size })
}

// Pick returns the one disk that matches. It never chooses among several.
func (s Selector) Pick(disks []Disk) (Disk, error) {
	switch found := s.Matching(disks); {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Disk{}, problem.Errorf("%d disks match %q, so none is written: %s", len(found), s, describe(found)).
			WithRemedy("add a term, such as a serial number")
	case len(disks) == 0:
		return Disk{}, problem.Errorf("no disk matches %q: the machine shows none to install to", s).
			WithRemedy("check the cables, and that the firmware's mode is AHCI and not RAID")
	}
	return Disk{}, problem.Errorf("no disk matches %q: the machine has %s", s, describe(disks)).WithRemedy("correct the selector")
}

func describe(disks []Disk) string {
	var texts []string
	for _, disk := range disks {
		texts = append(texts, disk.String())
	}
	return strings.Join(texts, ", ")
}
