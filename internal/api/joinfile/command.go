package joinfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/text/problem"
)

var (
	// The command starts a line, perhaps after a prompt, sudo or a path. Prose and comments
	// that mention it do not match.
	// A line goes on after the escape of sh, PowerShell or cmd.exe, and also where a mail
	// program has wrapped it before a flag or its value.
	continuation = regexp.MustCompile("[\\\\`^][ \t]*\n|\n[ \t]*(--|sha256:|[a-z0-9]{6}\\.[a-z0-9]{16})")
	pinForm      = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	flagForm     = regexp.MustCompile(`^--?[a-z][a-z-]{0,60}$`)
)

// parseJoinCommand reads the first worker's command. The output of "kubeadm init" has one
// for control planes before it.
func parseJoinCommand(text string) (*Credential, error) {
	for _, start := range detect.JoinCommand.FindAllStringIndex(text, 16) {
		words := commandWords(text[start[1]:])
		if !slices.ContainsFunc(words, isControlPlaneFlag) {
			return parseJoinWords(words, 1+strings.Count(text[:start[0]], "\n"))
		}
	}
	return nil, problem.Problem{Field: "--control-plane", Cause: "this command joins a control plane, and hands over the cluster's keys",
		Remedy: newCredentialRemedy}
}

func isControlPlaneFlag(word string) bool {
	return strings.HasPrefix(word, "--control-plane") || strings.HasPrefix(word, "--certificate-key")
}

func commandWords(text string) []string {
	line, _, _ := strings.Cut(continuation.ReplaceAllString(text, " $1"), "\n")
	line, _, _ = strings.Cut(line, " #")
	return strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(line))
}

func parseJoinWords(words []string, line int) (*Credential, error) {
	var problems problem.List
	fail := func(field, cause, remedy string) {
		problems.Add(problem.Problem{Line: line, Field: field, Cause: cause, Remedy: remedy})
	}
	credential := &Credential{Kind: JoinCommand}
	var addresses []string
	tokens := map[string]string{}
	for len(words) > 0 {
		flag, value, hasValue := strings.Cut(words[0], "=")
		if !strings.HasPrefix(flag, "-") {
			addresses, words = append(addresses, words[0]), words[1:]
			continue
		}
		words = words[1:]
		if flag == "--discovery-token-unsafe-skip-ca-verification" {
			continue // Without a pin of its own, the command needs one from the image.
		}
		if !hasValue && len(words) > 0 && !strings.HasPrefix(words[0], "-") {
			value, words = words[0], words[1:]
		}
		switch flag {
		case "--token", "--discovery-token", "--tls-bootstrap-token":
			tokens[flag] = value
			if !detect.BootstrapToken.MatchString(value) {
				fail(flag, "the token is not 6 and 16 lower-case letters or digits with a dot between", "copy the whole command again")
			}
		case "--discovery-token-ca-cert-hash":
			for pin := range strings.SplitSeq(strings.ToLower(value), ",") {
				credential.Pins = append(credential.Pins, pin)
				if !pinForm.MatchString(pin) {
					fail(flag, "the pin is not sha256: and 64 hex digits", "copy the whole command again")
				}
			}
		case "--v", "-v", "--ignore-preflight-errors":
			// These steer the kubeadm program and say nothing about the node.
		case "--node-name":
			fail(flag, "a join command cannot name the node", "remove the flag, and put the name in node.toml")
		default:
			if !flagForm.MatchString(flag) {
				flag = "" // It may have run into a token.
			}
			fail(flag, "the node does not take this flag", "remove it")
		}
	}
	credential.Token = cmp.Or(tokens["--tls-bootstrap-token"], tokens["--token"], tokens["--discovery-token"])
	credential.DiscoveryToken = cmp.Or(tokens["--discovery-token"], tokens["--token"], credential.Token)
	if len(tokens) == 0 {
		fail("--token", "the command has no token", newCredentialRemedy)
	}
	if len(addresses) != 1 {
		fail("", "the command must name one API server, as HOST:PORT", "copy the whole command again")
		return nil, problems
	}
	var err error
	if credential.Server, err = serverURL(addresses[0]); err != nil {
		problems.Add(problem.At("", line, "", err))
	}
	return credential, problems.Err()
}
