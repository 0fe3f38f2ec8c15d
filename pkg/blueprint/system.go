package blueprint

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
)

func (r *reader) checkSystem(c *Customizations) {
	r.Optional(&c.Hostname, field.NodeName)
	r.Optional(&c.Kernel.Append, kernelArguments)
	r.Optional(&c.Timezone.Timezone, matching(`^[A-Z][A-Za-z0-9_+-]*(/[A-Za-z0-9][A-Za-z0-9_+-]*){0,2}$`,
		"the name of a time zone", `write it as in "Europe/Lisbon" or "UTC"`))
	r.Each(c.Timezone.NTPServers, field.TimeServer)
	r.Each(c.CACerts.PEMCerts, certificates)
	r.checkServices(&c.Services)
	if c.Firewall != nil {
		r.Each(c.Firewall.Ports, func(text string) (string, error) {
			_, err := parsePorts(text)
			return strings.ToLower(strings.TrimSpace(text)), err
		})
	}
}

// maxKernelAppend leaves half of the kernel's 2048 bytes to the image and the boot loader.
const maxKernelAppend = 1024

var kernelArgument = regexp.MustCompile(`(?:[^\s"]|"[^"]*")+`)

// Args splits Append as the kernel does: at spaces outside double quotes. The quotes stay.
func (k Kernel) Args() []string { return kernelArgument.FindAllString(k.Append, -1) }

func kernelArguments(text string) (string, error) {
	text = strings.TrimSpace(text)
	switch {
	case strings.ContainsFunc(text, func(char rune) bool { return !unicode.IsPrint(char) }):
		return "", problem.New("the arguments hold a line break or another control character", "write them on one line, with plain spaces between them")
	case len(text) > maxKernelAppend:
		return "", problem.New(fmt.Sprintf("the arguments take %d bytes, and the limit is %d", len(text), maxKernelAppend),
			"move module options to a file in /etc/modprobe.d")
	case strings.Count(text, `"`)%2 != 0:
		return "", problem.New("a double quote is not closed", "close it")
	}
	arguments := Kernel{Append: text}.Args()
	for _, argument := range arguments {
		if err := field.KernelArgument(argument); err != nil {
			return "", err
		}
	}
	return strings.Join(arguments, " "), nil
}

// certificates returns PEM text with the indentation and comments of the blueprint gone.
func certificates(text string) (string, error) {
	const remedy = "paste the CA's certificate, from its BEGIN CERTIFICATE line to its END CERTIFICATE line"
	if strings.Contains(text, "PRIVATE KEY") {
		return "", problem.New("this holds a private key, which must not enter an image", remedy)
	}
	var rest []byte
	for line := range strings.Lines(text) {
		rest = append(rest, strings.TrimSpace(line)+"\n"...)
	}
	var normal strings.Builder
	// pem.Decode skips a damaged block, so the blocks are counted beforehand.
	for range max(strings.Count(text, "-----BEGIN"), 1) {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil || block.Type != "CERTIFICATE" {
			return "", problem.New("this is not a PEM certificate", remedy)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", problem.New(fmt.Sprintf("the certificate is damaged (%v)", err), remedy)
		}
		normal.Write(pem.EncodeToMemory(block))
	}
	return normal.String(), nil
}

var unitTypes = []string{".service", ".socket", ".timer", ".target", ".path", ".mount", ".automount", ".swap", ".slice", ".device", ".scope"}

func (r *reader) checkServices(s *Services) {
	syntax := matching(`^[a-zA-Z0-9_][a-zA-Z0-9:_.\\-]{0,119}(@[a-zA-Z0-9:_.\\-]{0,120})?$`, "the name of a systemd unit",
		`give one unit in each entry, as in "ssh" or "fstrim.timer"`)
	unit := func(text string) (string, error) {
		name, err := syntax(text)
		if !slices.Contains(unitTypes, path.Ext(name)) {
			name += ".service"
		}
		return name, err
	}
	enabled := map[string]bool{}
	for i := range s.Enabled {
		if name := &s.Enabled[i]; r.Apply(name, unit) {
			enabled[*name] = true
			r.Report(r.Places[name], field.EnabledUnit(*name))
		}
	}
	for _, names := range [][]string{s.Disabled, s.Masked} {
		for i := range names {
			if name := &names[i]; r.Apply(name, unit) && enabled[*name] {
				r.Fail(name, *name+" is also in enabled", "keep it in one list")
			}
		}
	}
}
