// Builds the JupyterLab extension (`node build.mjs extension`) or the panel's browser half (`panel`).
//
// Both bundles are committed, so that installing tfnb needs no Node.js. A bundle's bytes differ from folder
// to folder, so each gets a list of the hashes of its sources instead, by which a test finds a stale one.

import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

const COMMON = { bundle: true, format: 'esm', target: 'es2022', metafile: true, logLevel: 'warning' };

function listSources(folder, files) {
  const hash = file => createHash('sha256').update(readFileSync(file)).digest('hex');
  const sources = files.filter(file => !file.startsWith('node_modules/')).sort();
  writeFileSync(`${folder}/sources.sha256`, sources.map(file => `${hash(file)}  ${file}\n`).join(''));
}

async function extension() {
  const { metafile } = await build({
    ...COMMON,
    entryPoints: ['src/index.ts'],
    outdir: 'lib',
    packages: 'external'
  });
  const builder = 'node_modules/@jupyter/builder/lib/build-labextension.js';
  const core = 'node_modules/@jupyterlab/core-meta/core.package.json';
  execFileSync(process.execPath, [builder, '--core-package-file', core, '.'], { stdio: 'inherit' });
  listSources('prebuilt', [...Object.keys(metafile.inputs), 'package.json', 'style/index.css', 'style/index.js']);
}

async function panel() {
  const outdir = '../tfnb/view/panel/static';
  const { metafile } = await build({ ...COMMON, entryPoints: ['src/panel/index.ts'], outdir, minify: true });
  listSources(outdir, Object.keys(metafile.inputs));
}

await { extension, panel }[process.argv[2]]();
