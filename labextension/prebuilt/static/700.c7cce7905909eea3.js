"use strict";(self.rspackChunktfnb=self.rspackChunktfnb||[]).push([[700],{646(e,t,n){var r=n(601),o=n.n(r),a=n(314),i=(n.n(a))()(o());i.push([e.id,`.tfnb-output,
.tfnb-output .jp-RenderedHTML {
  padding-right: 0;
}

.tfnb-output > .lm-Widget {
  width: 100%;
}

/* Without this extension a source link leads nowhere, so only here does it look like a link. */
.tfnb-source {
  cursor: pointer;
  text-decoration: underline;
}

.tfnb-mod-failure,
.tfnb-mod-caller {
  --tfnb-mark: var(--jp-error-color1);
  --tfnb-tint: rgb(229 72 77 / 16%);
}

.tfnb-mod-caller {
  --tfnb-tint: rgb(229 72 77 / 7%);
}

.tfnb-mod-notice {
  --tfnb-mark: var(--jp-warn-color0);
  --tfnb-tint: rgb(196 127 10 / 9%);
}

[data-jp-theme-light='false'] :is(.tfnb-mod-failure, .tfnb-mod-caller) {
  --tfnb-mark: var(--jp-error-color2);
}

[data-jp-theme-light='false'] .tfnb-mod-notice {
  --tfnb-mark: var(--jp-warn-color2);
}

/* A message that does not fit drops below its line, and does not make the editor scroll sideways. */
.cm-editor .cm-line.tfnb-mark-line {
  background: var(--tfnb-tint);
  contain: inline-size;
  padding-right: max(0px, 100% - 100cqw + var(--tfnb-gutters, 2em));
  white-space: pre-wrap;
}

.cm-scroller:has(.tfnb-mark-line) {
  container-type: inline-size;
}

.cm-scroller:has(.tfnb-mark-line):has(.cm-lineNumbers) {
  --tfnb-gutters: 6em;
}

.tfnb-mark-message {
  box-sizing: border-box;
  color: var(--tfnb-mark);
  display: inline-block;
  font-family: var(--jp-ui-font-family);
  font-size: 92%;
  max-width: 100%;
  overflow-wrap: anywhere;
  padding-left: 2em;
  user-select: none;
  vertical-align: top;
  white-space: normal;
}

.tfnb-mark-sign {
  color: var(--tfnb-mark);
  display: block;
  font-weight: bold;
  text-align: center;
  width: 1.5em;
}
`,""]),n.d(t,{},{A:i})},314(e){e.exports=function(e){var t=[];return t.toString=function(){return this.map(function(t){var n="",r=void 0!==t[5];return t[4]&&(n+="@supports (".concat(t[4],") {")),t[2]&&(n+="@media ".concat(t[2]," {")),r&&(n+="@layer".concat(t[5].length>0?" ".concat(t[5]):""," {")),n+=e(t),r&&(n+="}"),t[2]&&(n+="}"),t[4]&&(n+="}"),n}).join("")},t.i=function(e,n,r,o,a){"string"==typeof e&&(e=[[null,e,void 0]]);var i={};if(r)for(var s=0;s<this.length;s++){var c=this[s][0];null!=c&&(i[c]=!0)}for(var l=0;l<e.length;l++){var u=[].concat(e[l]);r&&i[u[0]]||(void 0!==a&&(void 0===u[5]||(u[1]="@layer".concat(u[5].length>0?" ".concat(u[5]):""," {").concat(u[1],"}")),u[5]=a),n&&(u[2]&&(u[1]="@media ".concat(u[2]," {").concat(u[1],"}")),u[2]=n),o&&(u[4]?(u[1]="@supports (".concat(u[4],") {").concat(u[1],"}"),u[4]=o):u[4]="".concat(o)),t.push(u))}},t}},601(e){e.exports=function(e){return e[1]}},72(e){var t=[];function n(e){for(var n=-1,r=0;r<t.length;r++)if(t[r].identifier===e){n=r;break}return n}function r(e,r){for(var o={},a=[],i=0;i<e.length;i++){var s=e[i],c=r.base?s[0]+r.base:s[0],l=o[c]||0,u="".concat(c," ").concat(l);o[c]=l+1;var f=n(u),d={css:s[1],media:s[2],sourceMap:s[3],supports:s[4],layer:s[5]};if(-1!==f)t[f].references++,t[f].updater(d);else{var p=function(e,t){var n=t.domAPI(t);return n.update(e),function(t){t?(t.css!==e.css||t.media!==e.media||t.sourceMap!==e.sourceMap||t.supports!==e.supports||t.layer!==e.layer)&&n.update(e=t):n.remove()}}(d,r);r.byIndex=i,t.splice(i,0,{identifier:u,updater:p,references:1})}a.push(u)}return a}e.exports=function(e,o){var a=r(e=e||[],o=o||{});return function(e){e=e||[];for(var i=0;i<a.length;i++){var s=n(a[i]);t[s].references--}for(var c=r(e,o),l=0;l<a.length;l++){var u=n(a[l]);0===t[u].references&&(t[u].updater(),t.splice(u,1))}a=c}}},659(e){var t={};e.exports=function(e,n){var r=function(e){if(void 0===t[e]){var n=document.querySelector(e);if(window.HTMLIFrameElement&&n instanceof window.HTMLIFrameElement)try{n=n.contentDocument.head}catch(e){n=null}t[e]=n}return t[e]}(e);if(!r)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");r.appendChild(n)}},540(e){e.exports=function(e){var t=document.createElement("style");return e.setAttributes(t,e.attributes),e.insert(t,e.options),t}},56(e,t,n){e.exports=function(e){var t=n.nc;t&&e.setAttribute("nonce",t)}},206(e){e.exports=function(e){if("u"<typeof document)return{update:function(){},remove:function(){}};var t=e.insertStyleElement(e);return{update:function(n){var r,o,a;r="",n.supports&&(r+="@supports (".concat(n.supports,") {")),n.media&&(r+="@media ".concat(n.media," {")),(o=void 0!==n.layer)&&(r+="@layer".concat(n.layer.length>0?" ".concat(n.layer):""," {")),r+=n.css,o&&(r+="}"),n.media&&(r+="}"),n.supports&&(r+="}"),(a=n.sourceMap)&&"u">typeof btoa&&(r+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(a))))," */")),e.styleTagTransform(r,t,e.options)},remove:function(){var e;null===(e=t).parentNode||e.parentNode.removeChild(e)}}}},113(e){e.exports=function(e,t){if(t.styleSheet)t.styleSheet.cssText=e;else{for(;t.firstChild;)t.removeChild(t.firstChild);t.appendChild(document.createTextNode(e))}}},959(e,t,n){var r=n(72),o=n.n(r),a=n(206),i=n.n(a),s=n(659),c=n.n(s),l=n(56),u=n.n(l),f=n(540),d=n.n(f),p=n(113),m=n.n(p),b=n(646),h={};h.styleTagTransform=m(),h.setAttributes=u(),h.insert=c().bind(null,"head"),h.domAPI=i(),h.insertStyleElement=d(),o()(b.A,h),b.A&&b.A.locals&&b.A.locals}}]);