package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyInstallHooksAreKept(t *testing.T) {
	for annotation, kept := range map[string]bool{
		"helm.sh/hook: pre-delete": false, "helm.sh/hook: test": false, "helm.sh/hook: 'pre-upgrade,post-rollback'": false,
		"argocd.argoproj.io/hook: PostDelete": false, "argocd.argoproj.io/hook: SyncFail": false,
		"helm.sh/hook: 'pre-upgrade, Post-Install'": true, "helm.sh/hook: crd-install": true,
		"argocd.argoproj.io/hook: PreSync": true, "helm.sh/hook-weight: '1'": true,
	} {
		job := "{apiVersion: batch/v1, kind: Job, metadata: {name: a, annotations: {" + annotation + "}}}"
		manifests, notices, err := readDir(folder(t, map[string]string{"chart.yaml": job}))
		must(t, err)
		if (len(manifests) == 1) != kept || (len(notices) == 0) != kept {
			t.Errorf("%s gives %d files and the notices %v", annotation, len(manifests), notices)
		}
	}
}

func TestEncryptedObjectsAreRefused(t *testing.T) {
	const cipher = "'ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]'"
	for text, refused := range map[string]bool{
		secret + "stringData: {password: " + cipher + "}\nsops: {version: 3.9.0}":           true,
		secret + "stringData: {password: " + cipher + "}":                                   true,
		"apiVersion: " + cipher + "\nkind: " + cipher + "\nsops: {version: 3.9.0}":          true,
		"{apiVersion: v1, kind: List, items: [" + configMap("a") + "], sops: {version: 3}}": true,
		// These are decrypted in the cluster.
		secret + "stringData: {file: \"password: " + cipher + "\"}":                                                            false,
		"{apiVersion: isindir.github.com/v1alpha3, kind: SopsSecret, metadata: {name: a}, spec: " + cipher + ", sops: {a: b}}": false,
	} {
		_, _, err := Parse("f.yaml", []byte(text))
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "sops --decrypt") {
			t.Errorf("%s\ngives %v", text, err)
		}
	}
}

func TestAMissingNamespaceThatBreaksAReferenceIsRefused(t *testing.T) {
	object := func(kind, metadata, rest string) string {
		return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {%s}\n%s\n", kind, metadata, rest)
	}
	binding := object("ClusterRoleBinding", "name: b", "subjects: [{kind: ServiceAccount, name: a, namespace: shop}]")
	webhook := object("ValidatingWebhookConfiguration", "name: b", "webhooks: [{clientConfig: {service: {name: a, namespace: shop}}}]")
	const usesAccount, usesSecret = "spec: {serviceAccountName: a}", "spec: {volumes: [{secret: {secretName: a}}]}"
	for text, refused := range map[string]bool{
		object("ServiceAccount", "name: a", "") + binding:                                                                   true,
		object("Service", "name: a", "") + webhook:                                                                          true,
		object("ServiceAccount", "name: a, namespace: shop", "") + object("Pod", "name: b", usesAccount):                    true,
		object("Secret", "name: a", "") + object("Pod", "name: b, namespace: shop", usesSecret):                             true,
		object("Role", "name: a", "") + object("RoleBinding", "name: b, namespace: shop", "roleRef: {kind: Role, name: a}"): true,

		binding: false,
		object("ServiceAccount", "name: a, namespace: default", "") + binding:                                                             false,
		object("ServiceAccount", "name: a", "") + object("ServiceAccount", "name: a, namespace: shop", "") + binding:                      false,
		object("ServiceAccount", "name: a", "") + object("Pod", "name: b", usesAccount):                                                   false,
		object("ClusterRole", "name: a", "") + object("RoleBinding", "name: b, namespace: shop", "roleRef: {kind: ClusterRole, name: a}"): false,
	} {
		_, _, inFolder := readDir(folder(t, map[string]string{"f.yaml": text}))
		_, _, alone := Parse("f.yaml", []byte(text))
		for _, err := range []error{inFolder, alone} {
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), "namespace: shop") {
				t.Errorf("%sgives %v", text, err)
			}
		}
	}
}

func TestTheFileLimitCountsManifests(t *testing.T) {
	files := map[string]string{"README.md": ""}
	for i := range 5000 {
		files[fmt.Sprintf("%d/%d.yaml", i%10, i)] = ""
	}
	_, _, err := readDir(folder(t, files))
	must(t, err)
	files["one-more.yaml"] = ""
	if _, _, err := readDir(folder(t, files)); err == nil || !strings.Contains(err.Error(), "5000") {
		t.Errorf("5001 files give %v", err)
	}
}
