package blueprint

import (
	"regexp"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

// joinURLArgument is the name that the agent reads. The kernel takes '_' for '-'.
var joinURLArgument = regexp.MustCompile(`^imgbuild\.join[-_]url=`)

// secretArgument matches a URL with a user or a query, and a credential for systemd.
var secretArgument = regexp.MustCompile(`://[^/]*@|://.*\?|^(rd\.)?systemd\.set[-_]credential`)

// separateSecretArguments keeps secrets out of the kernel arguments, which are part of the OS, and so
// of the cache and of every release. A join URL goes into the config, where the agent finds it too.
func (r *reader) separateSecretArguments(b *Blueprint) {
	kernel := &b.Customizations.Kernel
	var kept []string
	for _, argument := range kernel.Args() {
		plain := strings.ReplaceAll(argument, `"`, "")
		_, value, _ := strings.Cut(plain, "=")
		switch {
		case joinURLArgument.MatchString(plain):
			r.Report(r.Places[&kernel.Append], b.takeJoinURL(value))
		case secretArgument.MatchString(plain):
			r.Fail(&kernel.Append, "an argument may hold a secret (a URL with a user or a query, or a credential), and would be cached with the OS",
				"move it to kernel_arguments in a Butane file, or put the setting in a file")
		default:
			kept = append(kept, argument)
		}
	}
	kernel.Append = strings.Join(kept, " ")
}

func (b *Blueprint) takeJoinURL(text string) error {
	url, err := field.JoinURL(text)
	if err != nil {
		return err
	}
	if b.Join.URL != "" && b.Join.URL != url {
		return problem.New("a blueprint has room for one join URL, and this is a second", "keep one, as url in the table [join]")
	}
	b.Join.URL = url
	return nil
}
