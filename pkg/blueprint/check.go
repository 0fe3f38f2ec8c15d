package blueprint

import (
	"fmt"
	"regexp"
	"strings"

	"imgbuild/internal/problem"
)

// rule checks a value and returns its normal form.
type rule func(text string) (string, error)

// check reports all that can be known to be wrong without the built tree, and brings
// the values into their normal form.
func (r *reader) check(b *Blueprint) {
	r.optional(&b.Name, matching(`^[\pL\pN][\pL\pN ._+-]{0,62}$`, "a valid name", "use at most 63 letters, digits, spaces, '.', '_', '+' and '-'"))
	r.optional(&b.Version, matching(`^[0-9A-Za-z][0-9A-Za-z._+-]{0,62}$`, "a valid version", `write it as in "1.2.0"`))
	r.optional(&b.Distro, matching(`^debian-13$`, "a distribution that imgbuild builds", `use "debian-13", or remove the key`))
	r.optional(&b.Architecture, matching(`^(x86_64|amd64)$`, "an architecture that imgbuild builds", `use "x86_64", or remove the key`))
	r.checkPackages(b.Packages)
	r.checkContainers(b.Containers)
	r.checkSystem(&b.Customizations)
	r.checkAccounts(&b.Customizations)
	r.checkFiles(&b.Customizations)
	r.checkKubernetes(&b.Kubernetes)
	r.checkNode(b)
	r.checkNetwork(&b.Network)
}

// fail reports on the value that pointer points to.
func (r *reader) fail(pointer any, cause, remedy string) {
	r.report(r.places[pointer], problem.New(cause, remedy))
}

// apply runs a rule on a value and says whether it passed.
func (r *reader) apply(text *string, check rule) bool {
	normal, err := check(*text)
	if err != nil {
		r.report(r.places[text], err)
		return false
	}
	*text = normal
	return true
}

func (r *reader) optional(text *string, check rule) bool {
	return *text != "" && r.apply(text, check)
}

// required is apply for a key that its table must have.
func (r *reader) required(table any, key string, text *string, check rule) bool {
	if _, written := r.places[text]; !written {
		r.fail(table, "the key "+key+" is missing", "add it")
		return false
	}
	return r.apply(text, check)
}

func (r *reader) each(texts []string, check rule) {
	for i := range texts {
		r.apply(&texts[i], check)
	}
}

// unique reports a value whose key is in seen, and otherwise adds it.
func (r *reader) unique(seen map[string]place, key string, pointer any) {
	if first, repeated := seen[key]; repeated {
		r.fail(pointer, fmt.Sprintf("%s is also on line %d", key, first.line), "keep one of the two")
		return
	}
	seen[key] = r.places[pointer]
}

func matching(pattern, what, remedy string) rule {
	expression := regexp.MustCompile(pattern)
	return func(text string) (string, error) {
		trimmed := strings.TrimSpace(text)
		if !expression.MatchString(trimmed) {
			return "", problem.New(fmt.Sprintf("%.100q is not %s", text, what), remedy)
		}
		return trimmed, nil
	}
}
