package label

import (
	"fmt"
	"regexp"
	"strings"

	"imgbuild/internal/text/problem"
)

var nodeNameForm = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// CheckNodeName says whether name can be a Node's name, its hostname label and a host name.
func CheckNodeName(name string) error {
	if host, _, _ := strings.Cut(name, "."); host == "localhost" {
		return problem.New("every machine is localhost", "choose a name that no other node has")
	}
	if len(name) > 63 || !nodeNameForm.MatchString(name) {
		return problem.New(fmt.Sprintf("%.80q is not a valid node name", name),
			"use at most 63 lower-case letters, digits, '-' or '.', with a letter or digit at each end")
	}
	return nil
}
