package joinfile

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/text/problem"
)

const (
	secret = "0123456789abcdef"
	token  = "abcdef." + secret
	server = "https://192.0.2.1:6443"
)

var (
	ca, caPEM, _ = certificate("")
	caLine       = "certificate-authority-data: " + encode(caPEM)
	tokenLine    = "token: " + token
	command      = "kubeadm join 192.0.2.1:6443 --token " + token + " --discovery-token-ca-cert-hash " + Pin(ca)
)

func certificate(group string) (cert *x509.Certificate, certPEM, keyPEM []byte) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{Organization: []string{group}}}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	cert, _ = x509.ParseCertificate(der)
	return cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func encode(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

func certificateLines(group string) string {
	_, cert, key := certificate(group)
	return "client-certificate-data: " + encode(cert) + "\n    client-key-data: " + encode(key)
}

// kubeconfig has the cluster's line as line 7 and the user's as line 11.
func kubeconfig(cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters:
- name: c
  cluster:
    server: %s
    %s
users:
- name: u
  user:
    %s
contexts:
- name: x
  context: {cluster: c, user: u}
current-context: x
`, server, cluster, user)
}

func savedVariously(text string) []string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	return []string{text, windows, "\ufeff" + text, little, big, "\n" + text + "\n\n"}
}

func expectSame(t *testing.T, want *Credential, beside fs.FS, texts ...string) {
	t.Helper()
	for _, text := range texts {
		for i, saved := range savedVariously(text) {
			if got, err := Parse([]byte(saved), beside); err != nil || !reflect.DeepEqual(got, want) || !detect.IsCredential([]byte(saved)) {
				t.Errorf("variant %d of\n%s\ngave %v, %v", i, text, got, err)
			}
		}
	}
}

func TestKubeconfigForms(t *testing.T) {
	plain := kubeconfig(caLine, tokenLine)
	withoutContexts, _, _ := strings.Cut(plain, "contexts:")
	windowsPEM := savedVariously(string(caPEM))[3]
	beside := fstest.MapFS{"CA.CRT": {Data: caPEM}, "pki/root.pem.txt": {Data: []byte(windowsPEM)}, "export.cer": {Data: ca.Raw},
		"token.txt": {Data: []byte(token + " \r\n")}}
	expectSame(t, &Credential{Kind: Kubeconfig, Server: server, CAs: []*x509.Certificate{ca}, Token: token}, beside,
		plain, withoutContexts, "---\n# for the shop\n"+plain,
		strings.Replace(plain, "current-context: x", `current-context: ""`, 1),
		strings.Replace(plain, server, "192.0.2.1:6443/", 1),
		strings.Replace(plain, "users:\n", "users:\n- {name: unused, user: {exec: {command: x}}}\n", 1),
		kubeconfig(caLine+"\n    insecure-skip-tls-verify: false", tokenLine+"\n    exec: null"),
		kubeconfig("certificate-authority: ./ca.crt", "tokenFile: token"),
		kubeconfig(`certificate-authority: .\PKI\root.pem`, tokenLine),
		kubeconfig("certificate-authority: export.cer", tokenLine),
		kubeconfig("", tokenLine),
		kubeconfig(caLine[:60]+"\n      "+caLine[60:], tokenLine),
		fmt.Sprintf("\t{\n\t\"clusters\":[{\"cluster\":{\"server\":\"https:\\/\\/192.0.2.1:6443\",\"certificate-authority-data\":%q}}],\n\t\"users\":[{\"user\":{\"token\":%q}}]}",
			encode(caPEM), token))
}

func TestJoinCommandForms(t *testing.T) {
	broken := func(gap string) string { return strings.ReplaceAll(command, " --", gap+"--") }
	expectSame(t, &Credential{Kind: JoinCommand, Server: server, Pins: []string{Pin(ca)}, Token: token, DiscoveryToken: token}, nil,
		command+" \n", broken(" \\\n\t"), broken(" `\n  "), broken(" ^\n"), broken("\n"),
		strings.Replace(command, " sha256", "\nsha256", 1),
		"#!/bin/sh\n# kubeadm join old\nsudo /usr/bin/"+command+" --v=5 # shop\necho done\n",
		"$ "+command, `"`+command+`" `,
		"W0101 00:00:00 a warning\n"+strings.Replace(command, "--token "+token, "--token='"+token+"'", 1),
		"Control planes:\n\n  "+command+" \\\n\t--control-plane --certificate-key 00\n\nWorkers:\n\n"+broken(" \\\n\t"))
}

func TestBareToken(t *testing.T) {
	expectSame(t, &Credential{Kind: BareToken, Token: token, DiscoveryToken: token}, nil, token, `"`+token+`" `)
}

func TestRefusals(t *testing.T) {
	beside := fstest.MapFS{"link.crt": {Data: []byte("/etc/x"), Mode: fs.ModeSymlink}, "huge.crt": {Data: make([]byte, detect.MaxSize+1)}}
	plain := kubeconfig(caLine, tokenLine)
	for _, test := range []struct {
		text string
		line int
		want string
	}{
		{"", 0, "empty"},
		{"hello " + token, 0, "not a kubeconfig"},
		{plain + strings.Repeat("#", detect.MaxSize), 0, "limit of 256 KiB"},
		{kubeconfig(caLine, "exec: {command: sh}"), 11, "exec: a kubeconfig may not run"},
		{kubeconfig(caLine, "<<: {exec: {}}\n    "+tokenLine), 11, "exec"},
		{kubeconfig(caLine, "auth-provider: {name: oidc}"), 11, "auth-provider"},
		{kubeconfig(caLine, "as: admin\n    "+tokenLine), 11, "another user"},
		{kubeconfig(caLine, "password: "+secret), 11, "no passwords"},
		{kubeconfig(caLine, "tokenFile: /etc/shadow"), 11, "outside"},
		{kubeconfig(caLine, "token: REDACTED"), 11, "--raw"},
		{kubeconfig(caLine, "token: a "+token), 11, "spaces"},
		{kubeconfig(caLine, "{}"), 0, "no token"},
		{kubeconfig(caLine, token), 0, "not valid YAML"},
		{kubeconfig(caLine, tokenLine+"\n    "+tokenLine), 12, "a key twice"},
		{kubeconfig(caLine, certificateLines("kubeadm:cluster-admins")), 11, "must not hold"},
		{kubeconfig(caLine, certificateLines("system:masters")), 11, "must not hold"},
		{kubeconfig(caLine, "client-certificate-data: "+encode(caPEM)), 0, "client-key-data: it is missing"},
		{kubeconfig("certificate-authority: ../ca.crt", tokenLine), 7, "outside"},
		{kubeconfig(`certificate-authority: C:\ca.crt`, tokenLine), 7, "outside"},
		{kubeconfig("certificate-authority: link.crt", tokenLine), 7, "a link"},
		{kubeconfig("certificate-authority: huge.crt", tokenLine), 7, "limit"},
		{kubeconfig("certificate-authority: absent.crt", tokenLine), 7, "no such file"},
		{kubeconfig("certificate-authority-data: DATA+OMITTED", tokenLine), 7, "certificate-authority-data"},
		{kubeconfig("insecure-skip-tls-verify: true", tokenLine), 7, "always verifies"},
		{kubeconfig("proxy-url: http://proxy.test\n    "+caLine, tokenLine), 7, "proxy-url"},
		{kubeconfig("", tokenLine), 6, "names no CA"},
		{strings.Replace(plain, "https:", "http:", 1), 6, "use https"},
		{strings.Replace(plain, "https://", "https://u:"+secret+"@", 1), 6, "has a user"},
		{strings.Replace(plain, "current-context: x", "current-context: y", 1), 15, "none of the contexts"},
		{strings.Replace(plain, "user: u}", "user: v}", 1), 8, "no user"},
		{command + " --control-plane", 0, "cluster's keys"},
		{"\n" + command[:len(command)-1], 2, "64 hex digits"},
		{strings.Replace(command, token, token+"0", 1), 1, "--token"},
		{command + " --token" + token, 1, "does not take this flag"},
		{command + " --node-name n1", 1, "node.toml"},
		{"kubeadm join --token " + token, 1, "HOST:PORT"},
		{"kubeadm join 192.0.2.1:6443", 1, "no token"},
	} {
		_, err := Parse([]byte(test.text), beside)
		var list problem.List
		if !errors.As(err, &list) || len(list) != 1 || list[0].Line != test.line || list[0].Remedy == "" ||
			!strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), secret[:6]) {
			t.Errorf("want %q in line %d, got %#v", test.want, test.line, err)
		}
	}
}

func TestAllProblemsAtOnce(t *testing.T) {
	_, err := Parse([]byte(kubeconfig("certificate-authority: ca.crt", "exec: {}")), nil)
	if list := (problem.List{}); !errors.As(err, &list) || len(list) != 2 {
		t.Errorf("got %v", err)
	}
}

func TestAliasesAreNotExpanded(t *testing.T) {
	text := "a0: &a0 {x: y}\n"
	for i := 1; i < 40; i++ {
		text += fmt.Sprintf("a%d: &a%d {<<: [*a%d, *a%[3]d, *a%[3]d]}\n", i, i, i-1)
	}
	if _, err := Parse([]byte(text+kubeconfig(caLine, "<<: *a39")), nil); err == nil || !strings.Contains(err.Error(), "aliases") {
		t.Errorf("got %v", err)
	}
}

func TestSummaryHoldsNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		command:                              `"token":"abcdef.****************"`,
		kubeconfig(caLine, "token: "+secret): `"token":"****************"`,
		kubeconfig(caLine, certificateLines("system:bootstrappers")): `"clientCertificate":"O=system:bootstrappers"`,
	} {
		credential, err := Parse([]byte(text), nil)
		if err != nil {
			t.Fatal(err)
		}
		data, _ := json.Marshal(credential.Summary())
		if shown := fmt.Sprint(string(data), credential); !strings.Contains(shown, want) || !strings.Contains(shown, Pin(ca)) || strings.Contains(shown, secret) {
			t.Errorf("got %s", shown)
		}
	}
}

func TestDamagedFilesNeverShowTheirToken(t *testing.T) {
	random := mathrand.New(mathrand.NewPCG(3, 4))
	const noise = " \t\n:-=\"'{[*&\\"
	for i := range 4000 {
		data := []byte([]string{command, kubeconfig("", tokenLine)}[i%2])
		for range 1 + random.IntN(3) {
			data[random.IntN(len(data))] = noise[random.IntN(len(noise))]
		}
		if _, err := Parse(data, fstest.MapFS{"ca.crt": {Data: caPEM}}); err != nil && strings.Contains(err.Error(), secret[:10]) {
			t.Fatalf("%s\ngave %v", data, err)
		}
	}
}

func TestATokenOfDigitsStaysText(t *testing.T) {
	const digits = "012345.6789012345678900"
	if got, err := Parse([]byte(kubeconfig(caLine, "token: "+digits)), nil); err != nil || got.Token != digits {
		t.Errorf("got %v, %v", got, err)
	}
}
