// Package ipxe writes iPXE's scripts. Each step is tried again for a minute, and then the
// firmware gets its turn.
package ipxe

import (
	"bytes"
	"embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"imgbuild/internal/text/problem"
)

//go:embed scripts.ipxe
var sources embed.FS

var scripts = template.Must(template.ParseFS(sources, "scripts.ipxe"))

func render[T any](name string, data T) []byte {
	var script bytes.Buffer
	_ = scripts.ExecuteTemplate(&script, name, data) // It cannot fail on these types.
	return script.Bytes()
}

// CheckArgs refuses kernel arguments that iPXE would read as script. It has no way to quote.
func CheckArgs(args []string) error {
	for _, arg := range args {
		script := func(word string) bool { return word == "||" || word == "&&" || word == ";" || word[0] == '#' }
		unprintable := strings.ContainsFunc(arg, func(r rune) bool { return r < ' ' || r > '~' })
		if unprintable || strings.Contains(arg, "${") || strings.Contains(arg, `\`) || slices.ContainsFunc(strings.Fields(arg), script) {
			return problem.New(fmt.Sprintf("iPXE cannot pass the kernel argument %.100q on as it is", arg),
				"for the format pxe, leave out ${, #, a lone ||, && or ;, and all that is not ASCII")
		}
	}
	return nil
}

// Standalone boots the PXE image beside it.
func Standalone(args []string) ([]byte, error) {
	return render("standalone", struct{ Args string }{strings.Join(args, " ")}), CheckArgs(args)
}

// Ask sends the machine's architecture, MACs, serial number and model to url, and runs the answer.
func Ask(url string, needsLease bool) []byte {
	return render("ask", struct {
		URL        string
		NeedsLease bool
	}{url, needsLease})
}

// Boot starts the kernel and the initramfs in the folder at that URL.
func Boot(folder string, args []string) ([]byte, error) {
	return render("boot", struct{ Folder, Args string }{folder, strings.Join(args, " ")}), CheckArgs(args)
}

// BootSealed starts the signed image in the folder at that URL, which is empty for the script's own. With Secure Boot
// the image ignores the arguments. Without it, they let it say why it stops.
func BootSealed(folder string, args []string) ([]byte, error) {
	return render("sealed", struct{ Folder, Args string }{folder, strings.Join(args, " ")}), CheckArgs(args)
}

// Disk boots the disk whose ESP holds receipt. Without one, and on BIOS, the firmware chooses.
func Disk(receipt string) []byte { return render("disk", strings.ReplaceAll(receipt, "/", `\`)) }
