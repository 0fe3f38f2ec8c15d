package nodecheck

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"imgbuild/pkg/internal/input/field"
)

// searchPath is where systemd and env look for a program that is named without a folder.
var searchPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"}

var (
	// shellCommand finds the first word of each line that is not indented, and so not under a condition.
	shellCommand = regexp.MustCompile(`(?m)^(?:exec |sudo )?([\w./-]+)(?:[ \t]|$)`)
	// probing is how a script copes with a program that may be missing.
	probing = regexp.MustCompile(`command -v|\b(which|type|hash) |\|\| *(true|:)`)
)

func (c *checker) checkPrograms() {
	for _, file := range c.Files {
		switch {
		case !file.hasText():
		case unitOf(file) != "":
			c.checkCommands(file)
		case file.Path == "/etc/fstab":
			for line := range strings.Lines(file.Text) {
				if fields := strings.Fields(line); len(fields) > 3 && !strings.HasPrefix(fields[0], "#") {
					c.checkMount(file, fields[2], fields[3])
				}
			}
		default:
			c.checkScript(file)
		}
	}
}

func (c *checker) checkCommands(file File) {
	config := parseUnit(file.Text)
	c.checkMount(file, config.last("Mount", "Type"), config.last("Mount", "Options"))
	// Such a unit finds its programs in another root.
	if config.last("Service", "RootDirectory")+config.last("Service", "RootImage")+config.last("Service", "ExecSearchPath") != "" {
		return
	}
	for _, o := range config {
		words := strings.Fields(o.value)
		if !listed("ExecStart ExecStartPre ExecStartPost ExecCondition", o.name) || len(words) == 0 {
			continue
		}
		program := strings.TrimLeft(words[0], "@-:+!|")
		// With '-', the unit goes on if the command fails.
		if optional := strings.Contains(strings.TrimSuffix(words[0], program), "-"); optional && o.name != "ExecStart" {
			continue
		}
		program = strings.Trim(program, `"'`)
		c.checkProgram(file, unitOf(file), program)
		if isShell(program) {
			c.checkShellInput(words[1:])
		} else if path.Base(program) == "env" && len(words) > 1 && isShell(words[1]) {
			c.checkShellInput(words[2:])
		}
		if isShell(program) && len(words) > 2 && strings.HasSuffix(words[1], "c") {
			c.checkShell(file, unitOf(file), strings.TrimLeft(strings.Join(words[2:], " "), `"'`))
		}
	}
}

func isShell(program string) bool { return listed("sh bash dash", path.Base(program)) }

func (c *checker) checkMount(file File, fsType, options string) {
	// Given the server's address, the kernel needs no helper.
	if strings.Contains(","+options, ",addr=") || strings.Contains(","+options, ",ip=") && !strings.Contains(options, "cred") {
		return
	}
	if s, lacking := c.missing(fsType, mountTypesOf); lacking {
		c.refuse(file.Place, fmt.Sprintf("the node cannot mount %s, because the image has no %s", fsType, s.name), s.remedy(c.image))
	}
}

func (c *checker) checkScript(file File) {
	text, hasMark := strings.CutPrefix(file.Text, "\ufeff")
	first, _, _ := strings.Cut(text, "\n")
	words := strings.Fields(strings.TrimPrefix(first, "#!"))
	if !strings.HasPrefix(first, "#!") || len(words) == 0 {
		return
	}
	interpreter := words[0]
	if path.Base(interpreter) == "env" {
		if i := slices.IndexFunc(words[1:], func(word string) bool { return word[0] != '-' && !strings.Contains(word, "=") }); i >= 0 {
			interpreter = words[i+1]
		}
	}
	switch {
	case strings.Contains(first, "\r") && (file.executable() || isShell(interpreter)):
		c.refuseLineEnds(file)
	case !file.executable():
	case hasMark:
		c.refuse(file.Place, file.Path+" starts with a byte order mark, with which a script does not run", "save it as UTF-8 without one")
	default:
		c.checkProgram(file, file.Path, interpreter)
		if isShell(interpreter) {
			c.checkShell(file, file.Path, text)
		}
	}
}

// checkShellInput checks the script that a shell's arguments name. One that starts with #! is checked anyway.
func (c *checker) checkShellInput(args []string) {
	i := slices.IndexFunc(args, func(arg string) bool { return arg[0] != '-' && arg != "pipefail" })
	if i < 0 {
		return
	}
	script, _ := c.file(strings.Trim(args[i], `"'`))
	first, _, _ := strings.Cut(strings.TrimPrefix(script.Text, "\ufeff"), "\n")
	if strings.HasSuffix(first, "\r") && !strings.HasPrefix(first, "#!") {
		c.refuseLineEnds(script)
	}
}

func (c *checker) refuseLineEnds(script File) {
	c.refuse(script.Place, script.Path+" has Windows line ends, with which a script does not run",
		"save it with LF line ends; in git, add '*.sh text eol=lf' to .gitattributes")
}

// checkShell knows only the programs in the table: any other word may be a function or a part of a text.
func (c *checker) checkShell(file File, user, script string) {
	if probing.MatchString(script) {
		return
	}
	// The lines of a here document are no commands.
	script, _, _ = strings.Cut(script, "<<")
	for _, match := range shellCommand.FindAllStringSubmatch(script, -1) {
		if program := match[1]; !path.IsAbs(program) || isInUsr(program) {
			c.checkKnownProgram(file, user, program)
		}
	}
}

func isInUsr(program string) bool { return field.Within(field.RealPath(program), "/usr") }

func (c *checker) checkKnownProgram(file File, user, program string) (refused bool) {
	s, lacking := c.missing(path.Base(program), programsOf)
	if lacking && !c.hasProgram(program) {
		c.refuse(file.Place, fmt.Sprintf("%s needs %s, and the image has no %s", user, program, s.name), s.remedy(c.image))
		return true
	}
	return false
}

// checkProgram refuses a program that the node will surely not have. User is the unit or the script that runs it.
func (c *checker) checkProgram(file File, user, program string) {
	if own, found := c.file(program); found {
		c.checkOwnProgram(own, user)
		return
	}
	inImage := !path.IsAbs(program) || isInUsr(program)
	if c.Incomplete || strings.ContainsAny(program, "%$") || program == "" || c.isGuarded(file, program) || c.hasProgram(program) {
		return
	}
	if inImage && c.checkKnownProgram(file, user, program) {
		return
	}
	if !c.image.listsPrograms() || len(c.matching("/etc/extensions", "/var/lib/extensions")) > 0 {
		return
	}
	switch place := field.RealPath(program); {
	case !path.IsAbs(program) && c.mayBeFetched(program):
	case path.Dir(program) == "/opt/cni/bin": // The agent and network add-ons fill it at each boot.
	case !path.IsAbs(program), listed("/usr/bin /usr/sbin", path.Dir(place)), field.Within(place, "/usr/libexec"):
		c.refuse(file.Place, fmt.Sprintf("%s needs %s, which the image does not have", user, program),
			"correct the path, or add its package to the blueprint")
	case !inImage && !file.FromBlueprint && !c.mayBeFetched(program): // A blueprint's unit may get its program with each site's config.
		c.refuse(file.Place, fmt.Sprintf("%s needs %s, which neither the image nor a config has", user, program),
			"add the file; if it arrives later, add ConditionPathExists="+program+" to the unit")
	}
}

func (c *checker) hasProgram(program string) bool {
	candidates := []string{program}
	if !path.IsAbs(program) {
		candidates = nil
		for _, dir := range searchPath {
			candidates = append(candidates, path.Join(dir, program))
		}
	}
	return slices.ContainsFunc(candidates, func(name string) bool { return c.has(name) || c.image.hasPath(name) })
}

// isGuarded tells whether a unit starts only if its program is there.
func (c *checker) isGuarded(file File, program string) bool {
	return slices.ContainsFunc(parseUnit(file.Text),
		func(o option) bool { return strings.HasPrefix(o.name, "Condition") && o.value == program })
}

// mayBeFetched tells whether something other than a command's first word names the program or its folder,
// as a download, an archive, a link or a mount does.
func (c *checker) mayBeFetched(program string) bool {
	name := regexp.QuoteMeta(path.Base(program))
	asCommand := regexp.MustCompile(`(?m)^(\s*Exec\w+\s*=\s*\S*|#!.*|Description=.*)` + name + `\b.*$`)
	names := name + `\b`
	for dir := path.Dir(program); strings.Count(dir, "/") > 1 || dir == "/opt"; dir = path.Dir(dir) {
		names += "|" + regexp.QuoteMeta(dir) + `/?(\s|["';]|$)`
	}
	named := regexp.MustCompile(names)
	return slices.ContainsFunc(c.Files, func(file File) bool {
		linksFolder := file.Link != "" && field.Within(program, file.Path)
		return linksFolder || named.MatchString(asCommand.ReplaceAllString(file.Text, ""))
	})
}

// checkOwnProgram is for a file of the user's that a unit runs.
func (c *checker) checkOwnProgram(own File, user string) {
	switch {
	case own.Link != "" || own.Appended:
	case !own.executable() && !c.mentions("chmod", "") && len(c.matching("/etc/tmpfiles.d")) == 0:
		c.refuse(own.Place, fmt.Sprintf("%s runs %s, which is not executable", user, own.Path), "set its mode to 0755")
	case own.hasText() && !strings.HasPrefix(strings.TrimPrefix(own.Text, "\ufeff"), "#!") && !strings.HasPrefix(own.Text, "\x7fELF"):
		c.refuse(own.Place, fmt.Sprintf("%s runs %s, which does not name its interpreter", user, own.Path),
			"make #!/bin/sh its very first line")
	}
}
