package admin

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// shortestPrefix keeps a short name from being taken for the start of an ID.
const shortestPrefix = 4

var macSeparators = strings.NewReplacer(":", "", "-", "", ".", "", " ", "")

// choose returns the one machine that an ID, its prefix, a name, a serial number or a MAC stands for.
func choose(machines []Machine, word string) (Machine, error) {
	word = strings.ToLower(strings.TrimSpace(word))
	var matches []Machine
	for _, machine := range machines {
		// Machines choose their names and serial numbers, but cannot choose another's whole ID.
		if machine.ID == word && word != "" {
			return machine, nil
		}
		if machine.answersTo(word) {
			matches = append(matches, machine)
		}
	}
	switch len(matches) {
	case 0:
		return Machine{}, unknownMachine(word, machines)
	case 1:
		return matches[0], nil
	}
	text := fmt.Sprintf("%q fits %d machines: name one by its ID", word, len(matches))
	for _, machine := range matches {
		text += fmt.Sprintf("\n  %s  %s, %s, %s", machine.ID, machine.Name, machine.State, describeHardware(machine.Hardware))
	}
	return Machine{}, errors.New(text)
}

func (m Machine) answersTo(word string) bool {
	return word != "" && (m.Name == word || strings.EqualFold(m.Hardware.Serial, word) ||
		len(word) >= shortestPrefix && strings.HasPrefix(m.ID, word) ||
		slices.ContainsFunc(m.Hardware.MACs, func(mac string) bool { return macSeparators.Replace(mac) == macSeparators.Replace(word) }))
}

func unknownMachine(word string, machines []Machine) error {
	var names []string
	for _, machine := range machines {
		names = append(names, machine.Name)
	}
	remedy := "'imgbuild nodes list' shows them"
	if nearest, ok := problem.Nearest(word, names); ok {
		remedy = "did you mean " + nearest + "? " + remedy
	}
	return problem.New(fmt.Sprintf("the cluster knows no machine %.100q", word), remedy)
}
